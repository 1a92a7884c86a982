"""Stacks of real ranks, many times over."""

from hangscope.collectors.node.stack_reader import StackReader
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.safety import ranks_of
from support.tools import wait_until


def test_a_rank_that_naps_in_one_call_never_seems_to_move():
    """Open MPI's MPI_Finalize wakes thousands of times a second."""
    with mpi_job(OPENMPI4, "faults.py", "pickled_allreduce") as job:
        pid, reader = ranks_of(job)[2].pid, StackReader()

        def sample():
            return reader.sample(pid, [pid])[pid]

        wait_until(lambda: sample().call_name == "MPI_Finalize", "the rank to finalise")
        first, *rest = (sample() for _ in range(600))
    assert {found.call_name for found in rest} == {"MPI_Finalize"}
    assert not any(found.fingerprint.differs_from(first.fingerprint) for found in rest)
