"""Deciding, at the end of the window, which threads were seen to work."""

from hangscope.model.capture import Node
from hangscope.model.folding import Cpu, cpu_level

from ..source.waiting_loops import has_source, waiting_loop
from .tracks import Track

# A loop that prints a line or rereads a flag moves less, and in smaller pieces.
STEADY_BYTES_A_SECOND, MIN_BYTES_A_CALL = 64_000, 512
MAX_MS_A_POLL = 2  # of CPU time, between two naps


def is_busy(track: Track, seconds: float) -> bool:
    """On a crowded node, a thread that never sleeps may still get little of a CPU."""
    thread = track.thread
    naps = thread.wakeups > thread.samples and track.activity.mostly_rests
    return (thread.mostly_ran and not naps) or cpu_level(thread.cpu_ms, seconds) == Cpu.BUSY


def conclude_work(tracks: list[Track], node: Node, seconds: float) -> None:
    """Fills in `worked`, where the evidence allows. It reads source files, so it may block."""
    for track in sorted(tracks, key=lambda track: track.thread.python_stack is not None):
        if not (track.thread.call and track.thread.stayed_in_call):
            _conclude(track, node, seconds)


def _conclude(track: Track, node: Node, seconds: float) -> None:
    thread, activity = track.thread, track.activity
    moved_bytes, calls = track.io_in_window()
    least = max(STEADY_BYTES_A_SECOND * seconds, MIN_BYTES_A_CALL * calls)
    # A loop that polls a file may read all of it each time.
    if moved_bytes > least and not _polls_a_file(track, node):
        thread.worked = True
    elif thread.python_stack is not None:
        stacks = [
            node.stacks[at]
            for at in {thread.python_stack, thread.earlier_python_stack}
            if at is not None
        ]
        has_long_rounds = thread.samples < thread.wakeups < thread.cpu_ms / MAX_MS_A_POLL
        loops = [waiting_loop(stack, has_long_rounds) for stack in stacks]
        if not any(loop and loop.path for loop in loops):
            thread.polled_file = None
        if is_busy(track, seconds) and all(loop and loop.rests for loop in loops):
            thread.worked = activity.works_in_libraries
        elif is_busy(track, seconds):
            only_waits = all(loops) if all(map(has_source, stacks)) else None
            thread.worked = activity.shows_python_work(len(stacks) > 1, only_waits)
    elif is_busy(track, seconds) and activity.is_conclusive:
        thread.worked = activity.shows_native_work


def _polls_a_file(track: Track, node: Node) -> bool:
    thread = track.thread
    if not thread.polled_file or thread.python_stack is None:
        return False
    return waiting_loop(node.stacks[thread.python_stack]) is not None
