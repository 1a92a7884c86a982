"""A cluster whose /proc hides the processes of other users."""

import pytest

from support.lab import on_login_node
from support.mpis import MPICH4
from support.tools import assert_refused, causes, outcome


@pytest.mark.parametrize("level", [1, 2])
def test_an_srun_is_followed_to_its_ranks(lab, level):
    srun = ("srun", "--mpi=pmi2", "-N3", *MPICH4.command("extra_gather.c"))
    with lab.hidepid(level), on_login_node(lab, *srun, ready=3) as pid:
        diagnosis = lab.attach("--pid", pid)
        assert_refused(lab.hangscope("attach", "--pid", "1"), "exists", "hidepid")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (("hung", "root-stuck-in-gather", "0"), [])


@pytest.mark.parametrize(
    "launcher", ["srun --mpi=pmi2", f"{MPICH4.mpiexec} -n 2"], ids=["srun", "hydra"]
)
def test_a_rank_that_proc_hides_has_not_ended(lab, launcher):
    script = f"{launcher} {MPICH4.command('guard_cases.c')[0]} untraceable"
    with lab.hidepid(2), lab.job(script, "-N2", "-n2", ready=2) as job:
        diagnosis = lab.attach(job)
    assert diagnosis["verdict"] != "hung" and "rank-missing" not in causes(diagnosis)
    assert any("hidepid" in gap["what"] for gap in diagnosis["gaps"])
