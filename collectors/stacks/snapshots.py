"""A thread's whole stack, with a stop only where it runs or there is no other way."""

import contextlib
from typing import NamedTuple

from hangscope.model.proctext import RawSyscall, parse_stat, parse_syscall
from hangscope.model.syscall_names import syscall_name

from ..target import procfs
from ..target.address_space import AddressSpace
from ..target.pause import ARCHITECTURE, RESTARTED, Snapshot, pause, peek
from .unwind import RawFrame, Unwinder, is_complete

STOPS, PEEKS = 3, 30


class Unwound(NamedTuple):
    asleep: RawSyscall | None
    snapshot: Snapshot
    frames: list[RawFrame]
    woke_it: bool = False


def sample_thread(unwinder: Unwinder, space: AddressSpace, tid: int) -> Unwound:
    """A broken stack would pass for progress. Where a running thread is stopped in code that has
    no unwind table, another moment does better."""
    attempts = []
    for _ in range(STOPS):
        asleep, snapshot = _take_snapshot(space, tid)
        found = Unwound(asleep, snapshot, unwinder.unwind(space, snapshot))
        if is_complete(space, found.frames):
            return found
        if asleep:
            return _finished(unwinder, space, tid, found)
        attempts.append(found)
    return max(attempts, key=lambda attempt: len(attempt.frames))


def _take_snapshot(space: AddressSpace, tid: int) -> tuple[RawSyscall | None, Snapshot]:
    """A thread that wakes while its stack is copied writes over it."""
    schedule = f"/proc/{space.pid}/task/{tid}/schedstat"
    for _ in range(PEEKS):
        before = procfs.read(schedule)
        if not (asleep := asleep_in(space.pid, tid)):
            return None, pause(tid, space.read)
        snapshot = peek(asleep, space.read)
        if procfs.read(schedule) == before:
            break
    return asleep, snapshot


def asleep_in(pid: int, tid: int) -> RawSyscall | None:
    with open(f"/proc/{pid}/task/{tid}/syscall") as file:
        return parse_syscall(file.read())


def _finished(unwinder: Unwinder, space: AddressSpace, tid: int, partial: Unwound) -> Unwound:
    """Without a stop, a sleeping thread shows only its stack pointer and program counter."""
    stat = parse_stat(procfs.read(f"/proc/{space.pid}/task/{tid}/stat"))
    state = stat.state if stat else ""
    name = syscall_name(ARCHITECTURE, partial.asleep.number if partial.asleep else -1)
    may_stop = state == "T" or (state == "S" and name in RESTARTED)
    guessed = unwinder.unwind_without_frame_pointer(space, partial.snapshot, partial.frames)
    if guessed is partial.frames and may_stop:
        with contextlib.suppress(PermissionError, TimeoutError):
            stopped = pause(tid, space.read)
            return Unwound(partial.asleep, stopped, unwinder.unwind(space, stopped), woke_it=True)
    return partial._replace(frames=guessed)
