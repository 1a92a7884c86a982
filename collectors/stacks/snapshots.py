"""A live thread's whole stack, with a stop only where it runs or there is no other way."""

from typing import NamedTuple

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscall_names import syscall_name
from hangscope.model.verbose import Attempt, log

from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..target.live import LiveProcess
from ..target.pause import RESTARTED, pause
from .unwind import RawFrame, Unwinder, is_complete, is_leaf

STOPS = 3


class Unwound(NamedTuple):
    asleep: RawSyscall | None
    snapshot: Snapshot
    frames: list[RawFrame]
    woke_it: bool = False


def sample_thread(
    unwinder: Unwinder, process: LiveProcess, space: AddressSpace, tid: int
) -> Unwound:
    """The most complete stack of a few attempts. Raises OSError.

    A broken stack would pass for progress. Where a running thread is stopped in code that has no
    unwind table, another moment does better.
    """
    attempts = []
    for _ in range(STOPS):
        snapshot = process.snapshot(tid)
        asleep = snapshot.syscall if snapshot.asleep else None
        found = Unwound(asleep, snapshot, unwinder.unwind(space, snapshot))
        if is_complete(space, found.frames):
            return found
        if asleep:
            return _finished(unwinder, process, space, tid, found)
        attempts.append(found)
    log.debug("the stack of thread %d did not unwind to its start in %d stops", tid, STOPS)
    return max(attempts, key=lambda attempt: len(attempt.frames))


def _finished(
    unwinder: Unwinder, process: LiveProcess, space: AddressSpace, tid: int, partial: Unwound
) -> Unwound:
    """Without a stop, a sleeping thread shows only its stack pointer and program counter."""
    state = process.state_of(tid)
    name = syscall_name(space.architecture.name, partial.asleep.number if partial.asleep else -1)
    may_stop = state == "T" or (state == "S" and name in RESTARTED)
    guessed = unwinder.unwind_without_frame_pointer(space, partial.snapshot, partial.frames)
    if may_stop and (guessed is partial.frames or is_leaf(partial.frames)):
        with Attempt(f"stop thread {tid} for the rest of its stack", PermissionError, TimeoutError):
            stopped = pause(tid, process.read)
            return Unwound(partial.asleep, stopped, unwinder.unwind(space, stopped), woke_it=True)
    return partial._replace(frames=guessed)
