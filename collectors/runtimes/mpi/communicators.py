"""A communicator's members, name and identity."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from hangscope.model.capture import Communicator
from hangscope.model.ranksets import fold
from hangscope.model.verbose import Attempt, log

from ...target.emulator import EmulationError
from ...words import WORD_BYTES
from ..known_layouts import Layouts
from .library import RankLibrary
from .pools import Pools

OBJECT_BYTES = 1024
MAX_COMMUNICATORS = 64
_Contexts = tuple[list[tuple[int, int]], int]


class Resolved(NamedTuple):
    record: Communicator
    peers: Sequence[int]  # the world rank of each rank that a message can name
    is_inter: bool = False

    def world_rank(self, rank: int | None) -> int | None:
        return self.peers[rank] if rank is not None and 0 <= rank < len(self.peers) else None


class CommunicatorLayout:
    """Learns how communicators are laid out, which holds for all ranks of a launch.

    It uses up the copy, and raises EmulationError.
    """

    def __init__(self, library: RankLibrary, known: Layouts) -> None:
        abi = library.abi
        # The offset and size of each copy of the context, which all members share.
        self.context_fields: list[tuple[int, int]] = []
        self.self_context = 0
        self.builtins: dict[int, int] = {}  # in the MPICH family, from the library's start
        for handle in () if library.is_open_mpi else (abi.world, abi.self):
            if address := library.address_of("Comm", handle):
                self.builtins[handle] = address - library.start
        library.builtins = self.builtins
        if not library.is_open_mpi:  # looking for them broke calls off
            library = library.fresh()
        self.world_size = library.ask("Comm_size", abi.world)
        members = "0" if self.world_size == 1 else f"0-{self.world_size - 1}"
        record = Communicator(members, 0, library.name_of(abi.world))
        self.world = Resolved(record, range(self.world_size))
        with Attempt("find the context in a communicator", EmulationError):
            found = known.get("contexts", _Contexts, lambda: _context_fields(library))
            self.context_fields, self.self_context = found or ([], 0)


class Communicators:
    """Reads the communicators of one rank.

    `records` collects the ones that `index` was asked for.
    """

    def __init__(
        self, library: RankLibrary, layout: CommunicatorLayout, pools: Pools, rank: int
    ) -> None:
        self._library, self.layout, self._pools, self.rank = library, layout, pools, rank
        self._resolved: dict[int, Resolved | None] = {library.abi.world: layout.world}
        self._by_index: dict[int, Resolved] = {}
        self.records: list[Communicator] = []

    def resolve(self, handle: int | None) -> Resolved | None:
        """Return the communicator behind a handle, or None if there is none or it
        cannot be read."""
        if handle is None:
            return None
        if handle not in self._resolved:
            try:
                self._resolved[handle] = self._ask(handle)
            except EmulationError as error:
                log.debug("could not read communicator %#x: %s", handle, error)
                self._resolved[handle] = None
                self.start_afresh()
        return self._resolved[handle]

    def start_afresh(self) -> None:
        """Take a new copy, after a call that broke off and may have left the old one
        in any state."""
        self._library = self._library.fresh()

    def of_group(self, group: int) -> Resolved | None:
        """Return the members of a window's or a file's group, which has no identity.

        Raises EmulationError.
        """
        members = self._library.world_ranks(group)
        return Resolved(Communicator(fold(members)), members) if self._is_sane(members) else None

    def index(self, on: Resolved | None) -> int | None:
        """Return a communicator's place in `records`."""
        if not on:
            return None
        if on.record not in self.records:
            self._by_index[len(self.records)] = on
            self.records.append(on.record)
        return self.records.index(on.record)

    def resolved_at(self, index: int | None) -> Resolved | None:
        return None if index is None else self._by_index[index]

    @cached_property
    def addresses(self) -> dict[int, int]:
        """Return where each communicator lies that can be found, by its handle."""
        library = self._library
        if not library.is_open_mpi:
            found = {handle: library.start + at for handle, at in self.layout.builtins.items()}
            return found | {library.handle_at(at): at for at in self._pools.in_use(library, "Comm")}
        handles = [library.abi.world, library.abi.self]
        with Attempt("list the communicators", EmulationError):
            handles += self._pools.made_in_open_mpi(library, "Comm", lambda: _made(library))
        return {handle: handle for handle in handles if handle}

    def contexts_of(self, handle: int) -> set[int]:
        """Return a communicator's contexts.

        Each side of an intercommunicator of the MPICH family has one, and knows the other's.
        """
        address = self.addresses.get(handle) or self._library.address_of("Comm", handle)
        fields = self.layout.context_fields if address else ()
        return {self._library.space.word((address or 0) + at, size) or 0 for at, size in fields}

    def with_context(self, context: int) -> int | None:
        """Return the handle of the communicator that a request in the MPICH family belongs to."""
        if context == 0:
            return self._library.abi.world
        return next((h for h in self.addresses if self.contexts_of(h) == {context}), None)

    def parent_of(self, handle: int) -> int | None:
        """Return the program's communicator that an internal one belongs to.

        The MPICH family runs collectives on communicators of its own, for a node and for the nodes'
        leaders. Their contexts lie just above that of the program's communicator.
        """
        if self._library.is_open_mpi:
            return handle
        contexts, step = self.contexts_of(handle), self.layout.self_context
        if not step or len(contexts) != 1:
            return handle
        context = contexts.pop()
        return self.with_context(context - context % step) if context % step else handle

    def _ask(self, handle: int) -> Resolved | None:
        library = self._library
        is_inter = bool(library.ask("Comm_test_inter", handle))
        peers = members = local = library.world_ranks(library.ask_group("Comm_group", handle))
        if is_inter:
            peers = library.world_ranks(library.ask_group("Comm_remote_group", handle))
            members = local + peers
        own = library.ask("Comm_rank", handle)
        if not self._is_sane(members) or local[own % len(local)] != self.rank:
            log.debug("communicator %#x has members that make no sense", handle)
            return None
        contexts = self.contexts_of(handle)
        context = min(contexts) if len(contexts) == 1 or (is_inter and contexts) else None
        record = Communicator(fold(members), context, library.name_of(handle))
        return Resolved(record, peers, is_inter)

    def _is_sane(self, members: list[int]) -> bool:
        in_world = all(0 <= member < self.layout.world_size for member in members)
        return in_world and self.rank in members and len(set(members)) == len(members)


def _made(library: RankLibrary) -> list[int]:
    """Return the communicators that the program has made in Open MPI."""
    handles = (library.result("Comm_f2c", index) for index in _fortran_handles(library))
    return [handle for handle in handles if handle]


def _fortran_handles(library: RankLibrary) -> Sequence[int]:
    """Return the handles of Open MPI's communicators.

    Open MPI's table for Fortran holds all communicators, after WORLD, SELF and MPI_COMM_NULL.
    Seeing where MPI_Comm_f2c finds SELF spares a call for each empty place.
    """
    abi, reads = library.abi, []
    with library.emulator.watching(lambda address, _size: reads.append(address)):
        library.result("Comm_f2c", 1)
    indices = range(3, MAX_COMMUNICATORS)
    for start in (address - WORD_BYTES for address in reversed(reads)):
        data = library.emulator.read(start, MAX_COMMUNICATORS * WORD_BYTES)
        table = memoryview(data).cast("Q").tolist()
        if table[:2] == [abi.world, abi.self]:
            # What lies past its end is harmless: MPI_Comm_f2c has the last word.
            return [index for index in indices if table[index]]
    return indices


def _context_fields(library: RankLibrary) -> _Contexts | None:
    """Return the small fields that posting a message reads, and that are 0 in WORLD and not in
    SELF.

    Also their value in SELF.
    """
    abi = library.abi
    world, own = library.address_of("Comm", abi.world), library.address_of("Comm", abi.self)
    if not world or not own:
        return None
    fields = set()

    def on_read(address: int, size: int) -> None:
        if 0 <= address - own < OBJECT_BYTES and size in (2, 4):
            fields.add((address - own, size))

    with library.emulator.watching(on_read):
        post = "Isend" if library.is_open_mpi else "Irecv"
        library.ask_handle(post, library.out + 2048, 1, abi.byte, 0, 1, abi.self)
    word = library.space.word

    def value(at: int, size: int) -> int | None:
        return None if word(world + at, size) else word(own + at, size)

    # The first: a map to world ranks further down can look the same. MPICH keeps a second
    # context beside it, for receives.
    for at, size in sorted(fields):
        if context := value(at, size):
            beside = (at - size, at, at + size)
            return [(place, size) for place in beside if value(place, size) == context], context
    return None
