"""Where a simulated stack is placed."""

from hangscope.analysis.runtimes.shmem.runtime import ShmemFrames
from hangscope.model.capture import Frame


def test_a_call_of_openshmem_spans_its_own_progress_function_under_mpi():
    stack = (
        Frame("sched_yield", module="/usr/lib/libc.so.6"),
        Frame("oshmem_progress", module="/usr/lib/liboshmem.so.40"),
        Frame("opal_progress", module="/usr/lib/libopen-pal.so.40"),
        Frame("PMPI_Barrier", module="/usr/lib/libmpi.so.40"),
        Frame("shmem_barrier_all", module="/usr/lib/liboshmem.so.40"),
        Frame("main", "app.c", 12, "/home/user/app"),
    )
    assert ShmemFrames().call_span(stack) == range(1, 5)
