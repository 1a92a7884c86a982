"""Notes appear beside the cause, and only when they are true."""

import pytest

from support.jobs import local_job, mpi_job
from support.mpis import MPICH4, OPENMPI4
from support.tools import finding, require_x86


def signatures(diagnosis):
    return [entry["signature"] for entry in diagnosis["findings"]]


@pytest.mark.parametrize(("cpus", "noted"), [("0", True), ("0-1", False)])
def test_oversubscribed(cpus, noted):
    command = ["taskset", "-c", cpus, OPENMPI4.mpiexec, "-n", 2, *OPENMPI4.command("faults.c")]
    with local_job([*command, "collective_mismatch"], OPENMPI4.environment, ready=2) as job:
        assert signatures(job.attach()) == ["collective-mismatch", *["oversubscribed"] * noted]


@pytest.mark.parametrize("fixed", [False, True])
def test_resource_exhausted(fixed):
    with mpi_job(OPENMPI4, "faults.c", "resource_exhausted", *["fixed"] * fixed, ranks=2) as job:
        diagnosis = job.attach()
    assert signatures(diagnosis) == ["collective-mismatch", *["resource-exhausted"] * (not fixed)]
    assert fixed or "128 of 128" in finding(diagnosis, "resource-exhausted")["title"]


def test_singletons_under_the_wrong_launcher():
    require_x86()
    command = [OPENMPI4.mpiexec, "-n", 2, *MPICH4.command("faults.c"), "wait_for_anyone"]
    with local_job(command, OPENMPI4.environment, ready=2) as job:
        diagnosis = job.attach()
    assert "singleton-ranks" in signatures(diagnosis)
    assert [rank["call"]["members"] for rank in diagnosis["ranks"]] == [None, None]
