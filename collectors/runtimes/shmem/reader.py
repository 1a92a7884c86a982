"""Which call a PE waits in, and the active set of a collective."""

import re
from collections.abc import Sequence

from hangscope.model.calls import meaning_of
from hangscope.model.capture import MAX_RANKS, Call, Communicator, Stack
from hangscope.model.frames.shmem_names import shmem_entry
from hangscope.model.ranksets import fold

from ...stacks.arguments import UNCHANGED, Arguments, analyses_of
from ...stacks.symbols import symbol_at
from ...stacks.unwind import RawFrame
from ...target.address_space import AddressSpace
from ...worker_results import CallReading
from ..interface import CallBoundary, ThreadInCall

# The place of PE_start, which logPE_stride and PE_size follow. The calls on teams have other names.
_ACTIVE_SETS = {
    r"p?shmem_barrier": 0,
    r"p?shmem_(\w+_to_all|(f?collect|alltoall)(32|64))": 3,
    r"p?shmem_broadcast(32|64)": 4,
}
MAX_LOG_STRIDE = 22


class ShmemReader:
    """See CallReader."""

    def find_call(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> CallBoundary | None:
        entry = shmem_entry([names[-1] for names in named])
        if not entry:
            return None
        name, at = entry
        caller = at + 1 if at + 1 < len(frames) else 0
        return CallBoundary(name, caller, caller)

    def read_calls(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        readings = {tid: _read_collective(space, thread) for tid, thread in threads.items()}
        return {tid: reading for tid, reading in readings.items() if reading}

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        return None


def _read_collective(space: AddressSpace, thread: ThreadInCall) -> CallReading | None:
    name, caller, analyses = thread.boundary.name, thread.boundary.caller, analyses_of(space)
    called = space.called_address(thread.frames[caller].pc)
    symbol = symbol_at(space, called) if called else None
    if not (name and analyses and called and symbol):
        return None
    place = next((at for f, at in _ACTIVE_SETS.items() if re.fullmatch(f, symbol.name)), None)
    if place is None:
        return None
    arguments = Arguments(
        analyses, thread.snapshot, thread.frames, caller, called, UNCHANGED, lambda _: False
    )
    start, log_stride, size = (arguments.get(place + at, 4) for at in range(3))
    if start is None or log_stride is None or size is None:
        return None
    if not 0 <= log_stride <= MAX_LOG_STRIDE or not 0 <= start < start + (size << log_stride):
        return None
    members = range(start, start + (size << log_stride), 1 << log_stride)
    if members[-1] >= MAX_RANKS:
        return None
    root = arguments.get(place - 1, 4) if meaning_of(name).rooted else None
    world_root = members[root] if root is not None and 0 <= root < size else None
    return CallReading(Call(name, 0, world_root), (Communicator(fold(members), context=0),))
