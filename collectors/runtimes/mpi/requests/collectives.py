"""How a library shows its nonblocking collectives, learned by starting some in a copy."""

from typing import NamedTuple

import msgspec

from hangscope.model.verbose import Attempt

from ....target.emulator import EmulationError
from ....words import to_signed
from ..library import RankLibrary
from .persistent import pointer_set_by_start
from .trials import HEADER_BYTES, MAX_STEPS, OBJECT_BYTES

COMMUNICATOR_BYTES = 1024
SMALLEST_TAG = 16  # blocking collectives have those below, and no count of references is as large


class Counter(NamedTuple):
    """The word of a communicator that gives each nonblocking collective its tag."""

    offset: int
    first: int
    step: int  # 1 or -1

    def started(self, library: RankLibrary, communicator: int) -> int | None:
        """Return how many nonblocking collectives have been started on the communicator at an
        address.
        """
        word = library.space.word(communicator + self.offset, 4)
        count = -1 if word is None else (to_signed(word, 4) - self.first) * self.step
        return count if count >= 0 else None

    def sequence_of(self, tag: int) -> int:
        """Return the number of the collective whose messages have this tag.

        Below 1 for a blocking one.
        """
        return (tag - self.first) * self.step + 1


class CollectiveLayout(msgspec.Struct):
    """Where a library keeps its nonblocking collectives.

    Each part is absent where its trial failed.
    """

    headers: list[bytes] = msgspec.field(default_factory=list)
    persistent_header: bytes = b""
    # In a request: of the pointer that MPI_Start sets, and of the pointers to its communicator.
    started_offsets: set[int] = msgspec.field(default_factory=set)
    communicator_offsets: set[int] = msgspec.field(default_factory=set)
    counter: Counter | None = None


def learn_collectives(library: RankLibrary, root: int) -> CollectiveLayout:
    """Make the trials. `root` is another rank, so that a broadcast begins with a receive."""
    layout, abi = CollectiveLayout(), library.abi
    world, own = library.address_of("Comm", abi.world), library.address_of("Comm", abi.self)
    if not world or not own:
        return layout
    broadcast = (library.out + 2048, 1, abi.byte, root, abi.world)
    states = [library.integers(world, COMMUNICATOR_BYTES // 4)]
    for _ in range(2):
        _start(layout, library, world, "Ibcast", *broadcast)
        states.append(library.integers(world, COMMUNICATOR_BYTES // 4))
    if library.has("Bcast_init"):
        _start(layout, library, world, "Bcast_init", *broadcast, abi.null_info)
    unused = library.integers(own, COMMUNICATOR_BYTES // 4)
    for index, (before, between, after, first) in enumerate(zip(*states, unused, strict=False)):
        step = between - before
        if abs(step) == 1 and after - between == step and first * step >= SMALLEST_TAG:
            layout.counter = Counter(4 * index, first, step)
            break
    return layout


def _start(
    layout: CollectiveLayout, library: RankLibrary, world: int, name: str, *arguments: int
) -> None:
    with Attempt(f"try MPI_{name}", EmulationError):
        handle = library.ask_handle(name, *arguments, steps=3 * MAX_STEPS)
        if address := library.address_of("Request", handle):
            layout.headers.append(library.comparable(address, HEADER_BYTES))
            if name.endswith("_init"):
                layout.persistent_header = layout.headers[-1]
            offsets = range(0, OBJECT_BYTES // 3, 8)
            found = {at for at in offsets if library.emulator.word(address + at) == world}
            known = layout.communicator_offsets
            layout.communicator_offsets = known & found or known or found
            if name.endswith("_init") and not library.is_open_mpi:
                layout.started_offsets = pointer_set_by_start(library, handle, address)
