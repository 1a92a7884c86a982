"""One sample at the threads of a process: stack, syscall and MPI call."""

import contextlib
import os
import time
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hangscope.model.capture import Frame, Stack, Syscall
from hangscope.model.mpi_names import (
    STARTUP,
    is_binding_library,
    is_core_library,
    mpi_entry,
    mpi_function,
)
from hangscope.model.syscalls import decode_syscall

from ..stacks.snapshots import asleep_in, sample_thread
from ..stacks.symbols import binary_of
from ..stacks.unwind import RawFrame, Unwinder, called_address
from ..target import procfs
from ..target.address_space import AddressSpace
from ..target.pause import ARCHITECTURE, SP, Snapshot, pause
from ..worker_results import CallReading, Fingerprint, ReturnSlot, ThreadSample

if TYPE_CHECKING:
    from ..runtimes.mpi.reader import CallReader

INNER_FRAMES, OUTER_FRAMES = 192, 64
FRAME_BYTES = 16 << 10
CATCH_ATTEMPTS = 12
CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15", *(f"x{n}" for n in range(19, 30)))


@dataclass
class ThreadInCall:
    """A thread in an MPI call. `frames[caller]` is the first frame outside the library."""

    name: str | None
    frames: list[RawFrame]
    caller: int
    snapshot: Snapshot


@dataclass
class StackReader:
    """Lives in a worker process, and keeps what it learns from one rank for the next."""

    unwinder: Unwinder = field(default_factory=Unwinder)
    main_frames: list[RawFrame] = field(default_factory=list)
    space: AddressSpace | None = None
    blocked: dict[int, ThreadInCall] = field(default_factory=dict)

    @cached_property
    def reader(self) -> "CallReader":
        from ..runtimes.mpi.reader import CallReader  # its libraries exist only for x86-64

        return CallReader()

    def sample(self, pid: int, tids: list[int]) -> dict[int, ThreadSample]:
        """Raises OSError if the process's memory is closed to us."""
        if self.space:
            self.space.close()
        self.space, self.blocked, self.main_frames = None, {}, []
        self.space = space = AddressSpace(pid)
        own_tids = _own_tids(pid)
        samples = {}
        for tid in tids:
            with contextlib.suppress(ProcessLookupError, FileNotFoundError, ChildProcessError):
                samples[tid] = self._sample_thread(space, tid, own_tids)
        return samples

    def read_calls(self, ranks: list[int]) -> dict[int, CallReading]:
        """For the threads that the last sample found in MPI, or else for the main thread.
        `ranks` are those on this node, this process's first."""
        # These have no arguments, and the library is in no state to be asked anything.
        at_an_end = any(b.name in (*STARTUP, "MPI_Finalize") for b in self.blocked.values())
        if ARCHITECTURE != "x86_64" or not self.space or at_an_end:
            return {}
        return {
            tid: reading
            for tid in self.blocked or [self.space.pid]
            if (reading := self.reader.read(self.space, tid, self.blocked.get(tid), ranks))
        }

    def polled_in_loop(self) -> str | None:
        """For the main thread of the last sample."""
        if ARCHITECTURE != "x86_64" or not self.space:
            return None
        return self.reader.polled_in_loop(self.space, self.main_frames)

    def catch_syscalls(self, tid: int, seconds: float, thorough: bool) -> list[Syscall]:
        """For a thread of the last sample that spins in and out of the kernel."""
        end = time.monotonic() + seconds
        caught: list[Syscall] = []
        for _ in range(CATCH_ATTEMPTS * (5 if thorough else 1)):
            if not self.space or time.monotonic() > end or asleep_in(self.space.pid, tid):
                break
            raw = pause(tid, lambda _address, _size: b"").syscall
            if syscall := raw and decode_syscall(raw, ARCHITECTURE, self.space.read, spinning=True):
                caught.append(syscall)
                if syscall.fds and not thorough:
                    break
            time.sleep(0.0005)
        return caught

    def _sample_thread(
        self, space: AddressSpace, tid: int, own_tids: dict[int, int]
    ) -> ThreadSample:
        try:
            asleep, snapshot, frames, woke_it = sample_thread(self.unwinder, space, tid)
        except (PermissionError, TimeoutError) as error:
            return ThreadSample(failure=error.strerror or str(error))
        groups = [_named(space, frame, depth) for depth, frame in enumerate(frames)]
        name, caller, user = _mpi_boundary(space, frames, groups)
        if tid == space.pid:
            self.main_frames = frames
        if caller:
            self.blocked[tid] = ThreadInCall(name, frames, caller, snapshot)
        stack = tuple(frame for group in groups for frame in group)
        if len(stack) > INNER_FRAMES + OUTER_FRAMES:
            stack = (*stack[:INNER_FRAMES], Frame("..."), *stack[-OUTER_FRAMES:])
        raw = asleep or snapshot.syscall
        syscall = raw and decode_syscall(
            raw, ARCHITECTURE, space.read, own_tids, spinning=not asleep
        )
        if syscall and syscall.path:
            folder = procfs.link(f"/proc/{space.pid}/cwd") or ""
            syscall = replace(syscall, path=os.path.join(folder, syscall.path))
        return_slot = _return_slot(space, frames[caller]) if caller else None
        binaries = (binary_of(space, frame.image) for frame in frames if frame.image)
        return ThreadSample(
            stack,
            syscall,
            name,
            _fingerprint(space, frames[user:]) if caller else _place_only(frames),
            return_slot,
            woke_it,
            without_lines=frozenset(binary.path for binary in binaries if binary.is_too_large),
        )


def _own_tids(pid: int) -> dict[int, int]:
    """In a container, threads know each other by other numbers than we do."""
    tids = procfs.numbered_entries(f"/proc/{pid}/task")
    if procfs.link(f"/proc/{pid}/ns/pid") == procfs.link("/proc/self/ns/pid"):
        return {tid: tid for tid in tids}
    rows = (procfs.read(f"/proc/{pid}/task/{tid}/status").partition("NSpid:")[2] for tid in tids)
    numbers = (row.partition("\n")[0].split() for row in rows)
    return {int(found[-1]): int(found[0]) for found in numbers if found}


def _named(space: AddressSpace, frame: RawFrame, depth: int) -> Stack:
    if not frame.image:
        return (Frame(),)
    first, *rest = binary_of(space, frame.image).frames(frame.pc, frame.exact)
    return (replace(first, interrupted=True) if frame.exact and depth else first, *rest)


def _mpi_boundary(
    space: AddressSpace, frames: list[RawFrame], groups: list[Stack]
) -> tuple[str | None, int, int]:
    """The call's name, the first frame outside the library, and the first outside its bindings.
    Both are 0 for a thread that is not in MPI."""
    name, entry = mpi_entry([group[-1] for group in groups])
    if entry is None or entry + 1 == len(frames):
        return name, 0, 0
    caller = user = entry + 1
    while user + 1 < len(frames) and is_binding_library(groups[user][-1].module):
        user += 1
    # A tail jump can hide the entry's frame, but the call instruction still names it.
    target = called_address(space, frames[caller].pc)
    if target and (image := space.image_at(target)):
        symbol = binary_of(space, image).symbol_at(target)
        if symbol and (is_core_library(image.path) or is_binding_library(image.path)):
            name = mpi_function(symbol.name) or name
    return name, caller, user


def _return_slot(space: AddressSpace, caller: RawFrame) -> ReturnSlot | None:
    if ARCHITECTURE != "x86_64" or SP not in caller.registers:
        return None
    return ReturnSlot(caller.registers[SP] - 8, space.real(caller.pc).to_bytes(8, "little"))


def _place_only(frames: list[RawFrame]) -> Fingerprint:
    """Outside MPI, a wait that retries keeps a new deadline in its frames each time."""
    return Fingerprint(hash(tuple(frame.pc for frame in frames)), {})


def _fingerprint(space: AddressSpace, frames: list[RawFrame]) -> Fingerprint:
    checksum = 0
    for frame, outer in pairwise(frames[:OUTER_FRAMES]):
        checksum = zlib.crc32(frame.pc.to_bytes(8, "little"), checksum)
        low, high = frame.registers.get(SP, 0), outer.registers.get(SP, 0)
        size = max(0, min(high - low, FRAME_BYTES))
        for start in {low, high - size}:
            checksum = zlib.crc32(space.read(start, size), checksum)
    registers = frames[0].registers
    return Fingerprint(
        checksum, {name: registers[name] for name in CALLEE_SAVED if name in registers}
    )
