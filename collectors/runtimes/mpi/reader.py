"""A blocked call in world ranks. What cannot be proved stays None."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from hangscope.model.capture import Call
from hangscope.model.mpi_names import is_core_library, mpi_function

from ...node.stack_reader import ThreadInCall
from ...stacks.arguments import UNCHANGED, Analyses, Arguments, Passing
from ...stacks.symbols import binary_of
from ...stacks.unwind import RawFrame, called_address
from ...target.address_space import AddressSpace
from ...target.emulator import EmulationError
from ...worker_results import CallReading
from ..libc import Libc
from .call import CallInRank
from .communicators import Communicators
from .library import SECONDS, RankLibrary, find_library
from .library_cache import LibraryCache
from .loops import polled_in_loop
from .prototypes import PROTOTYPES
from .windows import holds_lock, open_windows


class CallReader:
    def __init__(self) -> None:
        self._analyses = Analyses()
        self._cache: dict[tuple[int, int], LibraryCache] = defaultdict(LibraryCache)

    def read(
        self, space: AddressSpace, tid: int, blocked: ThreadInCall | None, ranks: Sequence[int]
    ) -> CallReading | None:
        """`ranks` are those on this node, this process's first."""
        binary = find_library(space)
        if not binary:
            return None
        self._analyses.use(space)
        name, large, arguments = self._entry(space, blocked) if blocked else (None, False, None)
        reading = CallReading(Call(name) if name else None)
        # Another program on the same library may have asked for another thread level.
        cache = self._cache[binary.start, space.images[0].common]
        libc = cache.libc.get(lambda: Libc(space, tid, SECONDS))
        if not libc:
            return reading
        library = RankLibrary(space, tid, binary, libc)
        if not blocked:
            # It may be before MPI_Init or after MPI_Finalize, where asking fails.
            size = cache.world_size.get(lambda: library.ask("Comm_size", library.abi.world))
            return reading._replace(world_size=size)
        communicators = cache.communicators.get(lambda: Communicators(library.fresh()))
        level = cache.thread_level.get(lambda: library.fresh().ask("Query_thread"))
        reading = reading._replace(
            world_size=communicators.world_size if communicators else None,
            thread_multiple=None if level is None else level == library.abi.thread_multiple,
        )
        if cache.has_windows.get(lambda: bool(open_windows(library.fresh()))):
            with contextlib.suppress(EmulationError):
                reading = reading._replace(holds_window_lock=holds_lock(library.fresh()))
        prototype = PROTOTYPES.get((name or "").removeprefix("MPI_"))
        if (
            not (name and prototype and arguments and communicators)
            or max(ranks) >= communicators.world_size
        ):
            return reading
        call = CallInRank(library, cache, communicators, arguments, ranks)
        found = call.read(name, prototype, count_size=8 if large else 4)
        return reading._replace(call=found, communicators=tuple(call.records))

    def polled_in_loop(self, space: AddressSpace, frames: list[RawFrame]) -> str | None:
        self._analyses.use(space)
        return polled_in_loop(self._analyses.code, frames)

    def _entry(
        self, space: AddressSpace, blocked: ThreadInCall
    ) -> tuple[str | None, bool, Arguments | None]:
        """The C function that was called, whether its counts are large, and its arguments."""
        frames, caller = blocked.frames, blocked.caller
        called = called_address(space, frames[caller].pc)
        own = self._analyses.code.function_at(frames[caller - 1].pc - 1)
        routes: dict[int, Passing] = {called: UNCHANGED} if called else {own: {}} if own else {}
        if called and not _symbol(space, called):
            # The program's own function ended in a tail jump to MPI.
            routes = {
                entry: passing
                for entry, passing in self._analyses.tail_targets(called, False).items()
                if _symbol(space, entry) and own in self._analyses.tail_targets(entry, True)
            }
        symbols = {entry: symbol for entry in routes if (symbol := _symbol(space, entry))}
        if len({mpi_function(symbol) for symbol in symbols.values()}) != 1:
            return blocked.name, False, None
        entry, symbol = next(iter(symbols.items()))
        arguments = Arguments(
            self._analyses, blocked.snapshot, frames, caller, entry, routes[entry]
        )
        return mpi_function(symbol), symbol.endswith("_c"), arguments


def _symbol(space: AddressSpace, address: int) -> str | None:
    """Of a function of MPI's C interface that starts here."""
    image = space.image_at(address)
    symbol = image and binary_of(space, image).symbol_at(address)
    if not image or not symbol or symbol.address != address:
        return None
    is_c = symbol.name.removeprefix("P").removesuffix("_c") == mpi_function(symbol.name)
    return symbol.name if is_c and (is_core_library(image.path) or symbol.name[0] == "P") else None
