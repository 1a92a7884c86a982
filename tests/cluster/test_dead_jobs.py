"""Slurm jobs that have ended, and what they left behind."""

import re
import shutil
from pathlib import Path

import pytest

from support.mpis import OPENMPI4
from support.tools import REPOSITORY, diagnosis_of, outcome, require_x86, wait_until


def await_end(lab, job):
    wait_until(lambda: not lab.user("squeue", "-h", "-j", job).stdout, "the job's end")


def test_attach_reads_the_crash_in_the_output(lab):
    """In some runs srun loses the rank's backtrace, and only its own line is left."""
    (program,) = OPENMPI4.command("parted.c", "-g")
    script = f"srun --mpi=pmix --label --kill-on-bad-exit {program} crash"
    with lab.job(script, "--nodes=3", environment=OPENMPI4.environment) as job:
        await_end(lab, job)
        assert outcome(lab.attach(job)) == ("failed", "rank-crashed", "2")


def test_the_manuals_way_to_get_cores(lab):
    require_x86()
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        pytest.skip("needs the kernel to write cores into the working directory")
    page = (REPOSITORY / "docs/post-mortem.md").read_text()
    script = re.search(r"#SBATCH --signal=QUIT\S*\n(.*?)```", page, re.DOTALL)[1]
    shutil.copy(OPENMPI4.command("parted.c", "-g")[0], lab.home / "solver")
    environment = OPENMPI4.environment | {"SLURM_MPI_TYPE": "pmix"}
    with lab.job(script, "--nodes=3", environment=environment, ready=3) as job:
        wait_until(lambda: lab.attach(job, window="0.2")["verdict"] == "hung", "the hang")
        lab.user("scancel", "--signal=QUIT", job)  # as --signal does before the time limit
        await_end(lab, job)
    diagnosis = diagnosis_of(lab.hangscope("analyze", "cores", "--json"))
    shutil.rmtree(lab.home / "cores")
    assert outcome(diagnosis) == ("stalled", "collective-mismatch", "2")
    assert [rank["call"]["members"] for rank in diagnosis["ranks"]] == ["0-2"] * 3
    assert "shared memory" not in str(diagnosis["gaps"])
