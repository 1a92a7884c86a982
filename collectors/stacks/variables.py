"""The numbers and booleans among a native frame's arguments and locals, through its debug info.

Everything comes from the snapshot that gave the stack, so no thread is stopped for it.
"""

import struct
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise

from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import is_users_source
from hangscope.model.recording.variables import MAX_FRAMES, FrameValues
from hangscope.model.verbose import log

from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..words import WORD_BYTES, from_bytes
from .locations import FrameMemory, Unreadable
from .scopes import Number
from .symbols import binary_of
from .unwind import RawFrame

SECONDS = 3  # of CPU time, for all the samples of one node


class VariableReader:
    """One for the node. Where a place keeps its variables is looked up once, for all ranks."""

    def __init__(self, corrected: Mapping[Frame, Frame]) -> None:
        """`corrected` has the frames that the stacks show on another line than the debug info."""
        self._corrected = corrected
        self._seconds_left: float = SECONDS

    def read(
        self, space: AddressSpace, snapshot: Snapshot, frames: list[RawFrame]
    ) -> list[FrameValues]:
        """Of the program's frames, innermost first."""
        found: list[FrameValues] = []
        for frame, caller in pairwise(frames):
            if self._seconds_left <= 0:
                log.debug("no more variables: their budget of %d s is spent", SECONDS)
            if self._seconds_left <= 0 or len(found) >= MAX_FRAMES:
                break
            start = time.process_time()
            found += self._read_frame(space, snapshot, frame, caller)
            self._seconds_left -= time.process_time() - start
        return found

    def _read_frame(
        self, space: AddressSpace, snapshot: Snapshot, frame: RawFrame, caller: RawFrame
    ) -> Iterator[FrameValues]:
        binary = binary_of(space, frame.image) if frame.image else None
        places = binary.frames(frame.pc, frame.exact) if binary else ()
        if not binary or not any(map(is_users_source, places)):
            return
        calls = binary.calls_at(frame.pc if frame.exact else frame.pc - 1)
        if len(places) == 1:  # drgn may have missed calls that are inlined there
            calls = calls[:1]
        if len(calls) != len(places):
            log.debug("no variables of %s: its scopes were not found", places[-1].function)
            return
        cpu, known = space.architecture, frame.registers
        memory = FrameMemory(
            {at: known[name] for at, name in enumerate(cpu.dwarf_registers) if name in known},
            caller.registers.get(cpu.sp),
            calls[0].frame_base,
            binary.bias,
            lambda address, size: snapshot.copied(address, size) or space.read(address, size),
        )
        for place, call in zip(places, calls, strict=True):
            numbers: dict[str, Number] = {}
            for number in call.numbers if is_users_source(place) else ():
                numbers.setdefault(number.name, number)
            if numbers:
                shown = self._corrected.get(place, place)
                values = {name: _value(number, memory, space) for name, number in numbers.items()}
                later = [n.name for n in numbers.values() if n.declared_at >= (shown.line or 1)]
                yield FrameValues(shown, values, snapshot.taken, frozenset(later))


def _value(number: Number, memory: FrameMemory, space: AddressSpace) -> bool | int | float | None:
    try:
        if number.is_reference:
            data = memory.read(from_bytes(memory.fetch(number.location, WORD_BYTES)), number.size)
        else:
            data = memory.fetch(number.location, number.size)
    except Unreadable:
        return None
    if len(data) != number.size:
        return None
    if number.kind == "float":
        value: float = struct.unpack("f" if number.size == 4 else "d", data)[0]
        # The optimiser may keep a real in a register, while its slot holds an old pointer.
        bits = from_bytes(data)
        is_pointer = number.size == WORD_BYTES and space.mappings_between(bits, bits + 1)
        return None if is_pointer else value
    whole = int.from_bytes(data, "little", signed=number.kind == "signed")
    return bool(whole) if number.kind == "boolean" else whole
