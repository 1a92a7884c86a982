"""A live thread's stack, as whole as it can be had without disturbing the thread."""

from typing import NamedTuple

from hangscope.model.mpi_names import is_core_library
from hangscope.model.verbose import Attempt, log

from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..target.live import LiveProcess
from ..target.live_thread import StaysInKernelError
from ..target.perf_events import RefusedError
from ..target.stack_changes import watch_stack
from .symbols import binary_of
from .unwind import RawFrame, Unwinder, is_complete
from .unwind_search import find_live_frames, find_outer_frames

ATTEMPTS = 3
ENTRY_SECONDS = 1.1


class Unwound(NamedTuple):
    snapshot: Snapshot
    frames: list[RawFrame]
    without_registers: str | None = None  # why a running thread's registers were not read
    busy_words: int = 0  # of its stack, which then kept changing


class NoStackError(Exception):
    """A running thread gave neither its registers nor a sign of where it is on its stack."""


def sample_thread(
    unwinder: Unwinder, process: LiveProcess, space: AddressSpace, tid: int
) -> Unwound:
    """Returns the most complete stack of a few attempts. Raises OSError and NoStackError.

    A broken stack would pass for progress. Where a running thread is caught in code that has no
    unwind table, another moment does better.
    """
    attempts, why_not = [], ""
    for _ in range(ATTEMPTS):
        try:
            snapshot = process.snapshot(tid)
        except (RefusedError, StaysInKernelError) as reason:
            mapping = process.stack_mapping(tid)
            changes = watch_stack(process.thread(tid), mapping) if mapping else None
            if changes and (found := find_live_frames(unwinder, space, changes)):
                return Unwound(*found, str(reason), changes.busy_words)
            why_not = str(reason)
            continue
        frames = unwinder.unwind(space, snapshot)
        if is_complete(space, frames):
            return Unwound(snapshot, frames)
        if snapshot.asleep:
            return Unwound(snapshot, find_outer_frames(unwinder, space, snapshot, frames))
        attempts.append(Unwound(snapshot, frames))
    if not attempts:
        raise NoStackError(why_not)
    log.debug("the stack of thread %d did not unwind to its start in %d samples", tid, ATTEMPTS)
    return max(attempts, key=lambda attempt: len(attempt.frames))


def sample_on_entry(
    unwinder: Unwinder, process: LiveProcess, space: AddressSpace, tid: int, function: str
) -> Unwound | None:
    """Catches a thread that naps between its polls as it next calls a function of MPI's."""
    libraries = (image for image in space.images if is_core_library(image.path))
    symbols = (s for i in libraries for s in binary_of(space, i).symbols_named(f"P{function}"))
    with Attempt(f"wait for thread {tid} to call {function}", RefusedError):
        if symbol := next(symbols, None):
            address = space.real(symbol.address)
            if snapshot := process.thread(tid).snapshot_on_entry(address, ENTRY_SECONDS):
                return Unwound(snapshot, unwinder.unwind(space, snapshot))
    return None
