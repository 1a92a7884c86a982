"""Following a thread from one sample to the next."""

import subprocess
import sys
from pathlib import Path

import pytest

from hangscope.collectors.progress.tracks import Track
from hangscope.collectors.progress.wait_loops import WaitLoops
from hangscope.collectors.worker_results import ThreadSample
from hangscope.model.capture import Frame, Node, Thread
from hangscope.model.recording.tables import Tables
from support.tools import wait_until


def test_a_move_between_the_first_sample_and_the_window_is_seen():
    program = [sys.executable, "-c", "import signal; input(); signal.pause()"]
    with subprocess.Popen(program, stdin=subprocess.PIPE) as process:

        def sleeps_in(function):
            return function in Path(f"/proc/{process.pid}/wchan").read_text()

        try:
            wait_until(lambda: sleeps_in("pipe"), "the read")
            track = Track(process.pid, Thread(process.pid))
            assert track.has_run()
            track.add_sample(ThreadSample(), Tables(Node("node1")))
            assert not track.has_run()
            process.stdin.write(b"\n")
            process.stdin.flush()
            wait_until(lambda: sleeps_in("pause"), "the pause")
            track.start_window()
            assert track.has_run()
        finally:
            process.kill()


def in_stripped_allreduce(*inner):
    """A simulated stack. A number stands for a nameless frame of the library at that offset."""
    frames = [Frame(module="libmpi.so.12", offset=f) if isinstance(f, int) else f for f in inner]
    return (*frames, Frame("PMPI_Allreduce", module="libmpi.so.12"), Frame("main", module="app"))


PROGRESS = Frame("ucp_worker_progress", module="libucp.so.0")


@pytest.mark.parametrize(
    ("inner", "is_waiting"),
    [
        ((205, 300), True),
        ((900, 207, 300), False),  # something else that the loop calls, such as a reduction
        ((205, 400), False),
        ((Frame(module="libc.so.6", offset=205), 300), False),
        ((Frame(module="app", offset=205), 300), False),
    ],
)
def test_a_nameless_loop_is_a_wait_once_any_rank_polls_from_it(inner, is_waiting):
    loops, tables = WaitLoops(), Tables(Node("node1"))
    ours, theirs = (Track(pid, Thread(pid), loops) for pid in (1 << 30, 1 + (1 << 30)))
    sample = ThreadSample(in_stripped_allreduce(*inner), call_name="MPI_Allreduce")
    ours.add_sample(sample, tables)
    ours.start_window()
    ours.add_sample(sample, tables)
    ours.conclude_waiting()
    assert not ours.thread.seen_waiting
    theirs.add_sample(ThreadSample(in_stripped_allreduce(PROGRESS, 100, 200, 300)), tables)
    ours.conclude_waiting()
    assert ours.thread.seen_waiting == is_waiting


@pytest.mark.parametrize(
    ("seen", "kept"),
    [
        (("MPI_Recv", "MPI_Isend"), "MPI_Recv"),
        (("MPI_Test", "MPI_Wtime"), "MPI_Test"),
        (("MPI_Isend", "MPI_Recv"), "MPI_Recv"),
        (("MPI_Recv", "MPI_Barrier"), "MPI_Barrier"),
        (("MPI_Wtime", "MPI_Isend"), "MPI_Isend"),
    ],
)
def test_a_local_call_does_not_replace_one_that_needs_other_ranks(seen, kept):
    track, tables = Track(1 << 30, Thread(1 << 30)), Tables(Node("node1"))
    for name in seen:
        track.add_sample(ThreadSample((Frame(name),), call_name=name), tables)
    assert track.thread.call.name == kept
    assert tables.node.stacks[track.thread.stack] == (Frame(kept),)
