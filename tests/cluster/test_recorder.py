"""The recorder reaches ranks on other nodes."""

import shlex

import pytest

from support.mpis import MPICH4, OPENMPI4, OPENMPI5
from support.recorder import YIELDING
from support.tools import HANGSCOPE, diagnosis_of, hangscope, marked_line, wait_until

FAULTS = "recorder/faults.c"
TITLE = f"one MPI_Allreduce more than the others, at faults.c:{marked_line(FAULTS, 'extra')}"
GUARD = (HANGSCOPE, "run", "--record", "--stall=2s", "--window=0.5", "--")


def test_the_guard_reads_the_history_of_ranks_under_srun(lab):
    script = shlex.join([*GUARD, "srun", "--mpi=pmix", *OPENMPI4.command(FAULTS), "extra"])
    environment = OPENMPI4.environment | YIELDING
    with lab.job(script, "--nodes=3", "--ntasks=3", environment=environment) as job:
        wait_until(lambda: "HUNG" in lab.output(job), lambda: lab.output(job), seconds=200)
        bundles = wait_until(lambda: sorted(lab.home.glob(f"hangscope-{job}-*.zip")), "its bundle")
    assert TITLE in diagnosis_of(hangscope("analyze", bundles[-1], "--json"))["summary"]


@pytest.mark.parametrize(
    ("mpi", "options"),
    [
        (OPENMPI4, "-x HOME"),
        (OPENMPI4, "OMPI_MCA_mca_base_env_list=HOME"),
        (OPENMPI5, "-x HOME"),
        (MPICH4, ""),
    ],
    ids=["openmpi-4", "openmpi-4-env-list", "openmpi-5", "mpich-4"],
)
def test_mpirun_carries_it_over_ssh(lab, mpi, options):
    is_setting = "=" in options
    settings = [f"{name}={value}" for name, value in mpi.environment.items()] + [
        options
    ] * is_setting
    launch = [mpi.mpiexec, *([] if is_setting else options.split()), "-host", "node2", "-n", 1]
    done = lab.user("env", *settings, *GUARD, *launch, "grep", "recorder", "/proc/self/maps")
    assert done.returncode == 0 and "libhangscope-recorder.so" in done.stdout, done.stderr
