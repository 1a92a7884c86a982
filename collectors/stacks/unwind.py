"""Unwinding a snapshot with drgn."""

import struct
from typing import NamedTuple

import drgn
from msgspec.structs import replace

from hangscope.model.capture import Frame, Stack
from hangscope.model.syscalls import UNKNOWN

from ..arch.registry import HOST
from ..target.address_space import AddressSpace, Image
from ..target.interface import RED_ZONE, Snapshot
from .symbols import add_module, binary_of

_THREAD_STARTS = ("start", "libc_start_main", "clone", "clone3", "thread_start")


class RawFrame(NamedTuple):
    pc: int  # a common address
    exact: bool  # where the thread was interrupted, not a return address
    image: Image | None
    registers: dict[str, int]  # real values, and only those that are known


class Unwinder:
    """One for the node. It sees each rank through common addresses."""

    def __init__(self) -> None:
        self._program = drgn.Program(drgn.host_platform)
        self._program.add_memory_segment(0, (1 << 64) - 1, self._read)
        self._registers = self._program.struct_type("pt_regs", 8 * len(HOST.registers), ())
        self._loaded: set[int] = set()
        self._current: tuple[AddressSpace, Snapshot]

    def unwind(self, space: AddressSpace, snapshot: Snapshot) -> list[RawFrame]:
        """A thread's frames, innermost first, as far as they can be followed."""
        self._current = space, snapshot
        known = snapshot.registers
        if HOST.link_register and HOST.is_in_stub and HOST.is_in_stub(space, known[HOST.pc]):
            known = known | {HOST.pc: known[HOST.link_register]}
        words = [space.common(known[name]) for name in HOST.registers]
        registers = drgn.Object.from_bytes_(
            self._program, self._registers, struct.pack(f"{len(words)}Q", *words)
        )
        while True:
            frames = [_raw_frame(space, frame) for frame in self._program.stack_trace(registers)]
            # Files are opened only once a frame lies in them; what came after it was a guess.
            images = (frame.image for frame in frames if frame.image)
            missing = next((image for image in images if image.common not in self._loaded), None)
            if not missing:
                while len(frames) > 1 and not frames[-1].image:
                    frames.pop()
                return frames
            self._loaded.add(missing.common)
            add_module(self._program, space, missing, debug_info=False)

    def _read(self, address: int, count: int, _offset: int, _physical: bool) -> bytes:
        space, snapshot = self._current
        if count == 8 and snapshot.stack_start - RED_ZONE <= address < snapshot.stack_start:
            # A register that was just popped. The thread has since written over that word.
            return struct.pack("Q", UNKNOWN)
        data = snapshot.copied(address, count) or space.read(address, count)
        if len(data) < count:
            raise drgn.FaultError("not mapped", address)
        if count % 8:
            return data
        return struct.pack(f"{count // 8}Q", *map(space.common, memoryview(data).cast("Q")))


def is_complete(space: AddressSpace, frames: list[RawFrame]) -> bool:
    """Whether unwinding reached the start of the thread."""
    outermost = [names[-1] for names in names_of(space, frames[-2:])]
    if any((frame.function or "").lstrip("_") in _THREAD_STARTS for frame in outermost):
        return True
    # A stripped libc has no name for the start of a thread.
    return len(frames) > 2 and all(
        not f.function and "/libc." in (f.module or "") for f in outermost
    )


def names_of(space: AddressSpace, frames: list[RawFrame]) -> list[Stack]:
    """For each frame, its function and source line, after those of the calls inlined in it."""
    named: list[Stack] = []
    for depth, frame in enumerate(frames):
        if not frame.image:
            named.append((Frame(),))
            continue
        first, *rest = binary_of(space, frame.image).frames(frame.pc, frame.exact)
        by_signal = frame.exact and depth > 0
        named.append((replace(first, interrupted=True) if by_signal else first, *rest))
    return named


def _raw_frame(space: AddressSpace, frame: drgn.StackFrame) -> RawFrame:
    registers = {name: space.real(v) for name, v in frame.registers().items() if v != UNKNOWN}
    try:
        pc = frame.pc
    except LookupError:
        pc = 0
    return RawFrame(pc, frame.interrupted, space.image_at(pc), registers)
