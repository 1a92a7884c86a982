"""Stacks of real ranks, many times over."""

from hangscope.collectors.stacks import Inspector
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.safety import ranks_of
from support.tools import wait_until


def test_a_rank_that_naps_in_one_call_never_seems_to_move():
    """Open MPI's MPI_Finalize wakes thousands of times a second."""
    with mpi_job(OPENMPI4, "faults.py", "pickled_allreduce") as job:
        pid, inspector = ranks_of(job)[2].pid, Inspector()

        def look():
            return inspector.look(pid, [pid])[pid]

        wait_until(lambda: look().call_name == "MPI_Finalize", "the rank to finalise")
        first, *rest = (look() for _ in range(600))
    assert {found.call_name for found in rest} == {"MPI_Finalize"}
    assert not any(found.fingerprint.differs_from(first.fingerprint) for found in rest)
