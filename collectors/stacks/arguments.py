"""The arguments of a call that is in progress.

Data flow shows where each frame keeps a copy of an argument, on every path: in the library's
frames, and in the caller's, which had to get it from somewhere. Those places are then read.
"""

import time
from collections.abc import Callable, Hashable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from hangscope.model.verbose import Attempt, log

from ..arch.analysis import (
    ENTRY_SP,
    MAX_ARGUMENTS,
    AnalysisError,
    Argument,
    Decoder,
    FunctionFlow,
    Loaded,
    State,
    Value,
)
from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..words import from_bytes, to_signed
from .unwind import RawFrame

SECONDS = 5  # for one function
MAX_TAIL_JUMPS = 5
MAX_DEPTH = 8
OUTER_FRAMES = 3
UNCHANGED = {position: Value(Argument(position), 0, 8) for position in range(MAX_ARGUMENTS)}

Passing = dict[int, Value]  # a function's arguments, in terms of an outer function's


class Analyses:
    """Kept for the node: ranks run the same code."""

    def __init__(self, new_decoder: Callable[[], Decoder]) -> None:
        self._new_decoder = new_decoder
        self.space: AddressSpace
        self.flow = cache(self._flow)
        self.tail_targets = cache(self._tail_targets)
        self.state_at = cache(self._state_at)

    @property
    def decoder(self) -> Decoder:
        self._decoder.space = self.space
        return self._decoder

    @cached_property
    def _decoder(self) -> Decoder:
        """It is slow to import, and a call with no arguments needs none."""
        return self._new_decoder()

    def _flow(self, entry: int, trusts_spills: bool) -> FunctionFlow | None:
        image = self.space.image_at(entry)
        where = f"{image.path}+{entry - image.common:#x}" if image else f"{entry:#x}"
        with Attempt(f"follow the values in the function at {where}", AnalysisError):
            return self.decoder.flow(entry, trusts_spills, time.monotonic() + SECONDS)
        return None

    def _state_at(self, flow: FunctionFlow, pc: int, exact: bool) -> tuple[State, Value | None]:
        self._decoder.space = self.space  # through which the flow reads
        return flow.state_at(pc, exact)

    def _tail_targets(self, entry: int, trusts_spills: bool, depth: int = 0) -> dict[int, Passing]:
        """The functions that can take over this one's frame, itself included."""
        found = {entry: UNCHANGED}
        flow = self.flow(entry, trusts_spills) if depth < MAX_TAIL_JUMPS else None
        for target, state in flow.exits.values() if flow else ():
            address = self.static_address(target)
            image = self.space.image_at(address or 0)
            # A function that was never called still leads to the dynamic linker.
            if not address or not image or "/ld-" in image.path:
                continue
            passed = self.decoder.passed_arguments(state, is_call=False)
            for function, inner in self.tail_targets(address, trusts_spills, depth + 1).items():
                route = _compose(passed, inner)
                known = found.get(function, route)
                found[function] = {
                    at: value for at, value in route.items() if known.get(at) == value
                }
        return found

    def static_address(self, value: Value) -> int | None:
        """A constant, or a pointer reached from one: the GOT, or a table of functions."""
        if value.base is None:
            return self.space.common(value.offset)
        if isinstance(value.base, Loaded) and (at := self.static_address(value.base.address)):
            pointer = self.space.word(at)
            return self.space.common(pointer + value.offset) if pointer else None
        return None


_analyses: dict[str, Analyses] = {}


def analyses_of(space: AddressSpace) -> Analyses | None:
    """The node's analyses, set to read from `space`. None for a CPU whose code is not decoded."""
    architecture = space.architecture
    if not architecture.decoder:
        return None
    if architecture.name not in _analyses:
        _analyses[architecture.name] = Analyses(architecture.decoder)
    _analyses[architecture.name].space = space
    return _analyses[architecture.name]


class Hop(NamedTuple):
    """A frame, and what holds in it."""

    frame: RawFrame
    state: State
    callee: Value | None
    function: int
    depth: int


class Arguments:
    """Of `entry`, whose frame (or that of its tail) is just inside `frames[caller]`."""

    def __init__(
        self,
        analyses: Analyses,
        snapshot: Snapshot,
        frames: list[RawFrame],
        caller: int,
        entry: int,
        via: Passing,
        is_library: Callable[[str | None], bool],
    ) -> None:
        """`via` is how the caller's arguments reach the entry. `is_library` tells the files
        outside the entry whose code leaves the arguments that it puts in memory alone."""
        self._cpu, self._is_library = analyses.space.architecture, is_library
        self._analyses, self._space = analyses, analyses.space
        self._snapshot = snapshot
        self._frames, self._caller, self._entry, self._via = frames, caller, entry, via
        self._hops: list[tuple[Hop, Passing]] = []
        self._deeper = self._descend()

    def get(self, position: int, size: int) -> int | None:
        """An argument of `size` bytes, signed. None unless all the places that hold it agree."""
        for source in (self._in_entry, self._in_caller, self._in_frames, self._in_objects):
            found = {to_signed(word, size) for word, width in source(position) if width >= size}
            if len(found) == 1:
                return found.pop()
            if found:
                log.debug("the copies of argument %d disagree", position + 1)
                return None
        log.debug("no frame keeps a copy of argument %d", position + 1)
        return None

    def words_in_registers(self) -> set[int]:
        """What the library's outer frames keep in registers, and the caller does not."""

        def saved(frames: list[RawFrame]) -> set[int]:
            return {
                frame.registers.get(name, 0) for frame in frames for name in self._cpu.callee_saved
            }

        outer = self._frames[max(0, self._caller - OUTER_FRAMES) : self._caller]
        return saved(outer) - saved(self._frames[self._caller :])

    def _in_entry(self, position: int) -> Iterator[tuple[int, int]]:
        """Deeper frames cost much more analysis, so the caller is asked before them."""
        return self._in_frames(position, depth=1)

    def _in_frames(
        self, position: int, in_objects: bool = False, depth: int = MAX_DEPTH
    ) -> Iterator[tuple[int, int]]:
        for hop, passing in islice(self._each_hop(), depth):
            copies = [
                (word - value.offset, min(width, value.width))
                for inner, value in passing.items()
                if value.base == Argument(position)
                for word, width in self._copies(hop, Argument(inner), in_objects)
            ]
            if copies:
                yield from copies
                return

    def _in_objects(self, position: int) -> Iterator[tuple[int, int]]:
        """Last, because only convention keeps the library from changing a request's fields."""
        return self._in_frames(position, in_objects=True)

    def _in_caller(self, position: int) -> Iterator[tuple[int, int]]:
        return self._passed_by(self._caller, self._via.get(position))

    def _passed_by(self, depth: int, value: Value | None) -> Iterator[tuple[int, int]]:
        """A value in terms of the arguments that one of the outer frames passed on."""
        hop = None
        if value and value.base is not None:
            frame = self._frames[depth]
            start = self._space.function_at(frame.pc - 1)
            is_library = self._is_library(frame.image.path if frame.image else None)
            hop = self._hop(start, depth, trusts_spills=is_library) if start else None
            value = hop and _compose(self._passed_on(hop), {0: value}).get(0)
        if value and value.base is None:
            yield self._space.real(value.offset), 8
        elif value and hop:
            for word, width in self._copies(hop, value.base, in_objects=True):
                yield word + value.offset, min(width, value.width)

    def _passed_on(self, hop: Hop) -> Passing:
        return self._analyses.decoder.passed_arguments(hop.state, is_call=True)

    def _from_further_out(self, hop: Hop, base: Hashable) -> Iterator[tuple[int, int]]:
        """A binding often hands its own argument on, and keeps no copy."""
        outer = hop.depth + 1
        if isinstance(base, Argument) and self._caller < outer <= self._caller + OUTER_FRAMES:
            called = self._space.called_address(self._frames[outer].pc)
            route = self._analyses.tail_targets(called, False).get(hop.function) if called else None
            yield from self._passed_by(outer, (route or {}).get(base.position))

    def _each_hop(self) -> Iterator[tuple[Hop, Passing]]:
        yield from self._hops[:]
        while found := next(self._deeper, None):
            self._hops.append(found)
            yield found

    def _descend(self) -> Iterator[tuple[Hop, Passing]]:
        entry: int | None = self._entry
        passing = UNCHANGED
        for depth in range(self._caller - 1, max(-1, self._caller - 1 - MAX_DEPTH), -1):
            owner = entry and self._owner(entry, self._frames[depth])
            hop = self._hop(owner[0], depth, trusts_spills=True) if owner else None
            if not owner or not hop:
                return
            passing = _compose(passing, owner[1])
            yield hop, passing
            passing = _compose(passing, self._passed_on(hop))
            if not any(value.base for value in passing.values()):
                return
            entry = hop.callee and self._pointer(hop, hop.callee)

    def _owner(self, entry: int, frame: RawFrame) -> tuple[int, Passing] | None:
        """The function that the frame belongs to: the one called, or one that it jumped to."""
        own = self._analyses.flow(entry, True)
        if own and own.reaches(frame.pc, frame.exact):
            return entry, UNCHANGED
        for function, passing in self._analyses.tail_targets(entry, True).items():
            flow = self._analyses.flow(function, True)
            if flow and flow.reaches(frame.pc, frame.exact):
                return function, passing
        return None

    def _hop(self, function: int, depth: int, trusts_spills: bool) -> Hop | None:
        frame = self._frames[depth]
        flow = self._analyses.flow(function, trusts_spills)
        if not flow or not flow.reaches(frame.pc, frame.exact) or depth + 1 == len(self._frames):
            return None
        state, callee = self._analyses.state_at(flow, frame.pc, frame.exact)
        hop = Hop(frame, state, callee, function, depth)
        # The unwinder and the analysis must agree on where the frame begins.
        outer_sp = self._frames[depth + 1].registers.get(self._cpu.sp, 0)
        entry_sp = outer_sp - (self._cpu.return_slot_depth or 0)
        agree = all(word == entry_sp for word, _ in self._in_registers(hop, ENTRY_SP))
        return hop if agree else None

    def _in_registers(self, hop: Hop, base: Hashable) -> Iterator[tuple[int, int]]:
        survivors = (self._cpu.sp, *self._cpu.callee_saved)
        for name, word in hop.frame.registers.items():
            value = hop.state.get(name)
            if value and value.base == base and (hop.frame.exact or name in survivors):
                yield word - value.offset, value.width

    def _copies(self, hop: Hop, base: Hashable, in_objects: bool) -> Iterator[tuple[int, int]]:
        """The value of an unknown, from each place that holds it, and that copy's width."""
        found = [*self._in_registers(hop, base), *self._in_memory(hop, base, in_objects)]
        return iter(found) if found else self._from_further_out(hop, base)

    def _in_memory(self, hop: Hop, base: Hashable, in_objects: bool) -> Iterator[tuple[int, int]]:
        stacks = (ENTRY_SP, sp.base if (sp := hop.state.get(self._cpu.sp)) else ENTRY_SP)
        for place, value in hop.state.items():
            if isinstance(place, str) or value.base != base or place[0] == base:
                continue
            if place[0] in stacks or in_objects:
                start = 0 if place[0] is None else self._base_address(hop, place[0])
                word = None if start is None else self._word(start + place[1], value.width)
                if word is not None:
                    yield word - value.offset, value.width

    def _word(self, address: int, size: int) -> int | None:
        """The stack as it was in the sample: by now a rank that polls has left the call."""
        data = self._snapshot.copied(address, size)
        return from_bytes(data) if data else self._space.word(address, size)

    def _base_address(self, hop: Hop, base: Hashable) -> int | None:
        is_frame = base == ENTRY_SP or ((sp := hop.state.get(self._cpu.sp)) and sp.base == base)
        copies = self._in_registers(hop, base) if is_frame else self._copies(hop, base, False)
        return next((word for word, width in copies if width == 8), None)

    def _pointer(self, hop: Hop, value: Value) -> int | None:
        """Where an indirect call went. A wrong answer leads to no frame, and so to nothing."""
        start = 0 if value.base is None else self._base_address(hop, value.base)
        if start is None and isinstance(value.base, Loaded):
            address = self._pointer(hop, value.base.address)
            start = self._space.word(address) if address else None
        return None if start is None else self._space.common(start + value.offset)


def _compose(outer: Passing, inner: Passing) -> Passing:
    """The inner function's arguments, in terms of those of the function outside `outer`."""
    composed = {}
    for position, value in inner.items():
        if value.base is None:
            composed[position] = value
        elif isinstance(value.base, Argument) and (source := outer.get(value.base.position)):
            width = min(source.width, value.width)
            composed[position] = Value(source.base, source.offset + value.offset, width)
    return composed
