"""Unwinding a snapshot with drgn, after the thread has been let go."""

import struct
from typing import NamedTuple

import drgn
from msgspec.structs import replace

from hangscope.model.capture import Frame, Stack
from hangscope.model.syscalls import UNKNOWN

from ..arch.registry import HOST
from ..target.address_space import AddressSpace, Image
from ..target.interface import Snapshot
from .symbols import add_module, binary_of

MAX_GUESSES = 64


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

    def unwind_without_frame_pointer(
        self, space: AddressSpace, snapshot: Snapshot, partial: list[RawFrame]
    ) -> list[RawFrame]:
        """For a thread that must not be stopped: try each frame record on its stack, and accept
        one whose caller really calls the function at which unwinding ended."""
        last = partial[-1]
        symbol = last.image and binary_of(space, last.image).symbol_at(last.pc - 1)
        start = max(last.registers.get(HOST.sp, 0) - snapshot.stack_start, 0)
        stack = snapshot.stack[start:]
        words = memoryview(stack[: len(stack) - len(stack) % 8]).cast("Q")
        records = [at for at in range(1, len(words)) if space.image_at(space.common(words[at]))]
        plausible = []
        for at in records[:MAX_GUESSES]:
            record = snapshot.stack_start + start + 8 * (at - 1)
            frames = self.unwind(
                space, snapshot._replace(registers=snapshot.registers | {HOST.fp: record})
            )
            callee = space.called_address(space.common(words[at]))
            if len(frames) > len(partial) and symbol and callee == symbol.address:
                return frames
            # The first record is that of a leaf's caller, and leads past it.
            may_fit = callee is None or is_leaf(partial)
            if len(frames) > len(partial) + 1 and may_fit and is_complete(space, frames):
                plausible.append(frames)
        return plausible[0] if plausible else partial

    def _read(self, address: int, count: int, _offset: int, _physical: bool) -> bytes:
        space, snapshot = self._current
        data = snapshot.copied(address, count) or space.read(address, count)
        if len(data) < count:
            raise drgn.FaultError("not mapped", address)
        if count % 8:
            return data
        return struct.pack(f"{count // 8}Q", *map(space.common, memoryview(data).cast("Q")))


def is_leaf(frames: list[RawFrame]) -> bool:
    """Whether unwinding ended at once, as it does where only a register has the return address."""
    return bool(HOST.link_register) and len(frames) == 1


def is_complete(space: AddressSpace, frames: list[RawFrame]) -> bool:
    """Whether unwinding reached the start of the thread."""
    for frame in frames[-2:]:
        if frame.image:
            name = binary_of(space, frame.image).frames(frame.pc, frame.exact)[-1].function or ""
            if name.lstrip("_") in ("start", "libc_start_main", "clone", "clone3", "thread_start"):
                return True
    # A stripped libc has no name for the start of a thread.
    return len(frames) > 2 and all(f.image and "/libc." in f.image.path for f in frames[-2:])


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
