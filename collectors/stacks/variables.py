"""The numbers and booleans among a native frame's arguments and locals, through its debug info.

Everything comes from the snapshot that gave the stack, so no thread is stopped for it.
"""

import contextlib
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import drgn

from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import is_users_source
from hangscope.model.verbose import Attempt, log

from ..arch.registry import HOST
from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..variables import MAX_FRAMES, MAX_VARIABLES, FrameValues
from .symbols import Binary, binary_of
from .unwind import RawFrame

SECONDS = 3  # for all the samples of one node
MAX_NAMES = 400  # looked at in one frame
# drgn takes every register as known. A variable that changes with the filler is in one that is not.
FILLER, OTHER_FILLER = 0x5A5A_5A5A_5A5A_5A5A, 0x2525_2525_2525_2525
_NUMBERS = (drgn.TypeKind.INT, drgn.TypeKind.FLOAT, drgn.TypeKind.BOOL, drgn.TypeKind.ENUM)
_NUMBERS_OF_MPI = ("MPI_Aint", "MPI_Offset", "MPI_Count")
_ERRORS = (Exception,)  # drgn has no one kind for debug info that it does not understand

Number = bool | int | float


@dataclass
class _View:
    """A binary's debug info, with the memory of whichever thread is being read."""

    program: drgn.Program
    registers: drgn.Type
    # For a place and the registers known there, the numbers of each inlined call, and
    # whether each can be read there.
    names: dict[tuple[int, bool, frozenset[str]], list[dict[str, bool]]] = field(
        default_factory=dict
    )


class VariableReader:
    """One for the node. What it learns of a place in one rank serves the others."""

    def __init__(self, corrected: Mapping[Frame, Frame]) -> None:
        """`corrected` has the frames that the stacks show on another line than the debug info."""
        self._corrected = corrected
        self._views: dict[int, _View] = {}
        self._current: tuple[AddressSpace, Snapshot]
        self._seconds_left: float = SECONDS

    def read(
        self, space: AddressSpace, snapshot: Snapshot, frames: list[RawFrame]
    ) -> list[FrameValues]:
        """Of the program's frames, innermost first."""
        self._current = space, snapshot
        found: list[FrameValues] = []
        for frame in frames:
            if not frame.image or len(found) >= MAX_FRAMES:
                continue
            binary = binary_of(space, frame.image)
            named = binary.frames(frame.pc, frame.exact)
            if not any(map(is_users_source, named)):
                continue
            if self._seconds_left <= 0:
                log.debug("no variables: their budget of %d s is spent", SECONDS)
                break
            start = time.process_time()
            with Attempt(f"read the variables of {named[-1].function}", *_ERRORS):
                found += self._read_frame(self._view_of(binary), frame, named)
            self._seconds_left -= time.process_time() - start
        return found

    def _view_of(self, binary: Binary) -> _View:
        if binary.start not in self._views:
            program = binary.program
            program.add_memory_segment(0, (1 << 64) - 1, self._read_memory)
            registers = program.struct_type("pt_regs", 8 * len(HOST.registers), ())
            self._views[binary.start] = _View(program, registers)
        return self._views[binary.start]

    def _read_frame(
        self, view: _View, frame: RawFrame, named: tuple[Frame, ...]
    ) -> list[FrameValues]:
        calls = _calls_at(view, frame, FILLER)[: len(named)]
        key = frame.pc, frame.exact, frozenset(frame.registers)
        if key not in view.names:
            view.names[key] = []  # so that a failure is not repeated for each rank
            again = _calls_at(view, frame, OTHER_FILLER)
            view.names[key] = [_numbers(*pair) for pair in zip(calls, again, strict=False)]
        return [
            FrameValues(
                self._corrected.get(place, place),
                {name: _value(call, name) if kept else None for name, kept in names.items()},
            )
            for place, call, names in zip(named, calls, view.names[key], strict=False)
            if names and is_users_source(place)
        ]

    def _read_memory(self, address: int, count: int, _offset: int, _physical: bool) -> bytes:
        space, snapshot = self._current
        data = snapshot.copied(address, count) or space.read(address, count)
        if len(data) < count:
            raise drgn.FaultError("not mapped", address)
        return data


def _calls_at(view: _View, frame: RawFrame, filler: int) -> list[drgn.StackFrame]:
    """drgn's frames for one of ours: the inlined calls, and then their function."""
    known = frame.registers | {HOST.pc: frame.pc if frame.exact else frame.pc - 1}
    words = [known.get(name, filler) for name in HOST.registers]
    data = struct.pack(f"{len(words)}Q", *words)
    calls = []
    for call in view.program.stack_trace(
        drgn.Object.from_bytes_(view.program, view.registers, data)
    ):
        calls.append(call)
        if not call.is_inline:
            break
    return calls


def _numbers(call: drgn.StackFrame, again: drgn.StackFrame) -> dict[str, bool]:
    """The names of the numbers, with those that can be read first. No other value is fetched."""
    numbers: dict[str, bool] = {}
    for name in list(dict.fromkeys(call.locals()))[:MAX_NAMES]:
        with contextlib.suppress(*_ERRORS):  # such as Fortran's arrays, whose types drgn lacks
            if name.isidentifier() and not name.startswith("_") and _is_number(call[name].type_):
                value = _value(call, name)
                numbers[name] = value is not None and repr(value) == repr(_value(again, name))
    return dict(sorted(numbers.items(), key=lambda entry: not entry[1])[:MAX_VARIABLES])


def _value(call: drgn.StackFrame, name: str) -> Number | None:
    try:
        value = call[name].value_()
    except _ERRORS:  # the optimiser did not keep it
        return None
    return value if isinstance(value, int | float) else None


def _is_number(its_type: drgn.Type) -> bool:
    """A character is none, and neither is a library's handle."""
    names = []
    while its_type.kind == drgn.TypeKind.TYPEDEF:
        names.append(its_type.name)
        its_type = its_type.type
    if its_type.kind not in _NUMBERS:
        return False
    if its_type.kind == drgn.TypeKind.INT and "char" in its_type.name:
        return any("int8" in name for name in names)
    handles = (name for name in names if name.startswith("MPI_") or name in ("hid_t", "wchar_t"))
    return all(name in _NUMBERS_OF_MPI for name in handles)
