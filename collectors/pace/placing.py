"""The worker's side of a profile: from copies of a stack to sightings."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence

from hangscope.model.frames.user_code import is_interpreter
from hangscope.model.syscall_names import syscall_name

from ..runtimes.threads import ThreadReader
from ..stacks.unwind import RawFrame, Unwinder, is_complete
from ..stacks.unwind_search import find_live_frames, find_outer_frames
from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..target.stack_changes import StackChanges
from ..words import WORD_BYTES
from .sightings import Sighting, sighting_of

CPU_SHARE = 0.3  # of the time allowed, the rest of which is for a crowded node
ReturnAddresses = list[tuple[int, bytes]]  # each with the address at which it lies


class SamplePlacer:
    """Places the samples of one thread. Most of them repeat an earlier one, and cost little."""

    def __init__(self, space: AddressSpace, unwinder: Unwinder, threads: ThreadReader) -> None:
        self._space, self._unwinder, self._threads = space, unwinder, threads
        self._cpu = space.architecture
        self._known: dict[object, list[tuple[ReturnAddresses, Sighting]]] = defaultdict(list)
        self._searched: dict[object, Sighting | None] = {}
        threads.turn_to(space)

    def place(self, snapshots: Sequence[Snapshot], seconds: float) -> list[Sighting | None]:
        """Returns None for those that could not be placed, or for which there was no time."""
        end, cpu_end = time.monotonic() + seconds, time.process_time() + CPU_SHARE * seconds
        deepest = _deepest_change([snapshot for snapshot in snapshots if not snapshot.registers])
        sightings: list[Sighting | None] = [None] * len(snapshots)
        # In any order, so that what is done in time is a fair sample.
        for at in random.Random(0).sample(range(len(snapshots)), len(snapshots)):
            if time.monotonic() > end or time.process_time() > cpu_end:
                break
            if snapshots[at].registers:
                sightings[at] = self._unwound(snapshots[at])
            elif deepest:
                sightings[at] = self._latest_calls(snapshots[at], deepest)
        return sightings

    def _unwound(self, snapshot: Snapshot) -> Sighting | None:
        registers = snapshot.registers
        known = self._known[registers[self._cpu.pc], registers[self._cpu.sp], snapshot.asleep]
        for addresses, sighting in known:
            if all(snapshot.copied(at, WORD_BYTES) == word for at, word in addresses):
                return sighting
        frames = self._unwinder.unwind(self._space, snapshot)
        is_whole = is_complete(self._space, frames)
        stack, call = self._threads.add(0, snapshot, frames)
        # What lies above an interpreter says nothing, and may not have been copied.
        is_whole = is_whole or any(map(is_interpreter, stack))
        if snapshot.asleep and not is_whole:
            frames = find_outer_frames(self._unwinder, self._space, snapshot, frames)
            stack, call = self._threads.add(0, snapshot, frames)
        raw = snapshot.syscall or self._cpu.syscall_in(registers, self._space.read)
        syscall = syscall_name(self._cpu.name, raw.number) if raw else None
        sighting = sighting_of(stack, call.name, syscall, snapshot.asleep)
        # A stack that breaks off inside a runtime may or may not belong to a wait.
        if not (is_whole or call.name or sighting.stack):
            return None
        if (depth := self._cpu.return_slot_depth) is not None:
            slots = [frame.registers.get(self._cpu.sp, 0) - depth for frame in frames[1:]]
            known.append(([(at, snapshot.copied(at, WORD_BYTES)) for at in slots], sighting))
        return sighting

    def _latest_calls(self, snapshot: Snapshot, deepest: int) -> Sighting | None:
        """Without registers, a stack shows the calls that were made last, which may have ended."""
        words = memoryview(snapshot.stack).cast("Q")
        first = (deepest - snapshot.stack_start) // WORD_BYTES
        program = self._space.executable
        key = tuple(
            (at, word)
            for at, word in enumerate(words[first:])
            if program.start <= word < program.end
        )
        if key not in self._searched:
            changes = StackChanges(snapshot.stack_start, snapshot.stack, frozenset([deepest]), 0)
            found = find_live_frames(self._unwinder, self._space, changes)
            self._searched[key] = self._sighting_in(*found) if found else None
        return self._searched[key]

    def _sighting_in(self, snapshot: Snapshot, frames: list[RawFrame]) -> Sighting:
        stack, call = self._threads.add(0, snapshot, frames)
        return sighting_of(stack, call.name, None, is_asleep=False)


def _deepest_change(copies: Sequence[Snapshot]) -> int | None:
    """Returns the address under the deepest word in which copies of one stack differ."""
    stacks = [memoryview(stack).cast("Q") for stack in {copy.stack for copy in copies}]
    for at, words in enumerate(zip(*stacks, strict=False)):
        if len(set(words)) > 1:
            return copies[0].stack_start + WORD_BYTES * max(0, at - 1)
    return None
