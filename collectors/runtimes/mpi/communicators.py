"""A communicator's members, name and identity."""

from typing import NamedTuple

from hangscope.model.capture import Communicator
from hangscope.model.ranksets import fold
from hangscope.model.verbose import Attempt

from ...target.emulator import EmulationError
from .library import RankLibrary

OBJECT_BYTES = 1024
MAX_HANDLES = 64
_MPICH_POOLS = (0x84000000, 0xC4000000)  # the first handle of each


class Resolved(NamedTuple):
    record: Communicator
    peers: list[int] | range  # the world rank of each rank that a message can name
    is_inter: bool = False


class Communicators:
    """Learns once where the library keeps a communicator's context, which all members share."""

    def __init__(self, library: RankLibrary) -> None:
        abi = library.abi
        self.world_size = library.ask("Comm_size", abi.world)
        self.context_fields: list[tuple[int, int]] = []
        with Attempt("find the context in a communicator", EmulationError):
            self.context_fields = _context_fields(library.fresh())
        members = "0" if self.world_size == 1 else f"0-{self.world_size - 1}"
        record = Communicator(members, 0, library.name_of(abi.world))
        self._world = Resolved(record, range(self.world_size))

    def resolve(self, library: RankLibrary, handle: int, rank: int | None) -> Resolved | None:
        if handle == library.abi.world:
            return self._world
        is_inter = bool(library.ask("Comm_test_inter", handle))
        local = library.world_ranks(handle)
        peers = library.world_ranks(handle, remote=True) if is_inter else local
        members = local + peers if is_inter else local
        is_sane = len(set(members)) == len(members) and all(
            0 <= m < self.world_size for m in members
        )
        if not is_sane or local[library.ask("Comm_rank", handle) % len(local)] != rank:
            return None
        context = None if is_inter else self.context_of(library, handle)
        return Resolved(
            Communicator(fold(members), context, library.name_of(handle)), peers, is_inter
        )

    def with_context(self, library: RankLibrary, context: int) -> int | None:
        """The handle of the communicator that a request in the MPICH family belongs to."""
        if context == 0:
            return library.abi.world
        for handles in ([library.abi.self], *(range(p, p + MAX_HANDLES) for p in _MPICH_POOLS)):
            for handle in handles:
                try:
                    (address,) = library.objects([handle], "Comm_size")
                except EmulationError:
                    break
                # A freed object keeps its context, but its count of references is zero.
                in_use = address and library.space.word(address + 4, 4)
                if in_use and self._context(library, address) == context:
                    return handle
        return None

    def context_of(self, library: RankLibrary, handle: int) -> int | None:
        return self._context(library, *library.objects([handle], "Comm_size"))

    def _context(self, library: RankLibrary, address: int | None) -> int | None:
        found = (
            {library.space.word(address + at, size) for at, size in self.context_fields}
            if address
            else set()
        )
        return found.pop() if len(found) == 1 else None


def _context_fields(library: RankLibrary) -> list[tuple[int, int]]:
    """The small fields that posting a message reads, and that are 0 in WORLD and not in SELF."""
    abi = library.abi
    world, own = library.objects([abi.world, abi.self], "Comm_size")
    if not world or not own:
        return []
    fields = set()

    def on_read(address: int, size: int) -> None:
        if 0 <= address - own < OBJECT_BYTES and size in (2, 4):
            fields.add((address - own, size))

    with library.emulator.watching(on_read):
        post = "Irecv" if abi.handle_size == 4 else "Isend"
        library.ask_handle(post, library.out + 2048, 1, abi.byte, 0, 1, abi.self)
    word = library.space.word

    def value(at: int, size: int) -> int | None:
        return None if word(world + at, size) else word(own + at, size)

    # The first: a map to world ranks further down can sample the same. MPICH keeps a second
    # context beside it, for receives.
    for at, size in sorted(fields):
        if context := value(at, size):
            return [
                (at + step, size) for step in (-size, 0, size) if value(at + step, size) == context
            ]
    return []
