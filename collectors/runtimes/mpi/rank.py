"""One rank's blocked call, in world ranks. What cannot be proved stays None."""

from collections import defaultdict
from collections.abc import Sequence

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call
from hangscope.model.verbose import Attempt, log

from ...target.address_space import AddressSpace
from ...target.emulator import EmulationError
from ...worker_results import CallReading
from ..interface import ThreadInCall
from ..libc import Libc
from .call import CallInRank
from .communicators import Communicators
from .entry import find_entry
from .library import SECONDS, RankLibrary, find_binary
from .library_cache import LibraryCache
from .windows import holds_lock, open_windows


class RankReader:
    def __init__(self) -> None:
        self._caches: dict[tuple[int, int], LibraryCache] = defaultdict(LibraryCache)

    def read(
        self, space: AddressSpace, tid: int, thread: ThreadInCall | None, ranks: Sequence[int]
    ) -> CallReading | None:
        """None for a process with no MPI. `ranks` are those on this node, this one's first."""
        binary = find_binary(space)
        if not binary:
            return None
        entry = find_entry(space, thread) if thread else None
        name = entry.name if entry else thread.boundary.name if thread else None
        reading = CallReading(Call(name) if name else None)
        # Another program on the same library may have asked for another thread level.
        cache = self._caches[binary.start, space.images[0].common]
        libc = cache.libc.get(lambda: Libc(space, tid, SECONDS))
        if not libc:
            return reading
        library = RankLibrary(space, tid, binary, libc)
        if not thread:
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
            with Attempt("tell whether it holds a window's lock", EmulationError):
                reading = reading._replace(holds_window_lock=holds_lock(library.fresh()))
        places = meaning_of(name).arguments
        if not (entry and places and communicators):
            return reading
        if max(ranks) >= communicators.world_size:
            log.debug("not reading %s: the library's world is smaller than the launcher's", name)
            return reading
        call = CallInRank(library, cache, communicators, entry.arguments, ranks)
        found = call.read(entry.name, places, entry.count_size)
        return reading._replace(call=found, communicators=tuple(call.records))
