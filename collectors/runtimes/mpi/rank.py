"""One rank's blocked call and the state of its library. What cannot be proved stays None."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, MpiState, Operation, Window
from hangscope.model.verbose import Attempt, log

from ...target.address_space import AddressSpace
from ...target.emulator import EmulationError
from ...worker_results import CallReading
from ..interface import ThreadInCall
from ..known_layouts import Layouts
from ..learned import Learned
from ..libc import Libc
from .arrived import Inbox
from .budget import Budget
from .call import CallInRank
from .communicators import CommunicatorLayout, Communicators
from .fragments import small_messages_on_world
from .history import HistoryReader, completed
from .library import SECONDS, RankLibrary, find_binary, messaging_layer
from .pools import Pools
from .program.entry import find_entry
from .program.imports import Imports, preload_imports, read_imports
from .program.sites import CallSites
from .requests.known import KnownRequests
from .requests.rank_requests import RankRequests
from .windows import read_windows

MAX_LISTED = 64  # of each kind of request or message, for one rank
WAITING_KINDS = ("collective", "send", "recv", "exchange", "requests")


class LibraryCache:
    """Keeps what is learned of an MPI library once on each node."""

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts
        self.libc: Learned[Libc] = Learned("how to emulate libc")
        self.communicators: Learned[CommunicatorLayout] = Learned("how communicators are laid out")
        self.requests: Learned[KnownRequests] = Learned("how requests are laid out")
        self.requests_at_exit: Learned[KnownRequests] = Learned("requests, from MPI_Finalize")
        self.thread_level: Learned[int] = Learned("the thread level")
        self.pools = Pools()
        self.type_sizes: dict[int | None, int] = {}  # of the predefined ones

    @cached_property
    def trusts_fragments(self) -> bool:
        """Say whether reading early messages directly has agreed with the emulator."""
        return bool(self.layouts.recall("early messages", bool))

    def requests_for(self, is_torn_down: bool) -> Learned[KnownRequests]:
        """Return what is known of requests, separately for ranks that are shutting down.

        In MPI_Finalize the MPICH family may have closed its network. What can then be learned from
        a rank, or cannot, must not hold for those that still communicate.
        """
        return self.requests_at_exit if is_torn_down and not self.requests.result else self.requests


class RankReader:
    def __init__(self) -> None:
        self._caches: dict[tuple[int, int], LibraryCache] = {}
        self._budget = Budget()
        self._histories = HistoryReader()

    def read(
        self, space: AddressSpace, threads: dict[int, ThreadInCall], ranks: Sequence[int]
    ) -> dict[int, CallReading]:
        """Read the call of each thread, or with none that of the main thread.

        `ranks` are those on this node, this one first.
        """
        binary = find_binary(space)
        if not binary:
            return {}
        tid = next(iter(threads), space.target.main_thread)
        # Another program on the same library may have asked for another thread level.
        program = binary.start, space.executable.common
        is_new = program not in self._caches
        if is_new:
            self._caches[program] = LibraryCache(Layouts(space, messaging_layer(space, binary)))
        cache = self._caches[program]
        libc = cache.libc.get(lambda: Libc(space, tid, SECONDS))
        if not libc:
            return {}
        if is_new:
            cache.layouts.fetch()
            preload_imports(space, cache.layouts)
        library = RankLibrary(space, tid, binary, libc)
        if not threads and not _is_running(library):
            return {}
        imports = read_imports(space)
        state = MpiState(called=imports.called, never_called=imports.never_called)
        layout = cache.communicators.get(lambda: CommunicatorLayout(library.fresh(), cache.layouts))
        if not layout:
            return {tid: CallReading(None, mpi_state=state)}
        library = library.fresh()
        library.builtins = layout.builtins
        level = cache.thread_level.get(lambda: library.ask("Query_thread"))
        is_multiple = None if level is None else level == library.abi.thread_multiple
        reading = CallReading(None, (), layout.world_size, is_multiple)
        if max(ranks) >= layout.world_size:
            log.debug("reading no more: the library's world is smaller than the launcher's")
            return {tid: reading}
        communicators = Communicators(library, layout, cache.pools, ranks[0])
        is_leaving = any(meaning_of(t.boundary.name or "").leaving for t in threads.values())
        requests = cache.requests_for(is_torn_down=is_leaving and not library.is_open_mpi)
        rank = _Rank(library, cache, requests, communicators, ranks, imports)
        calls = {at: rank.call_of(thread, len(threads)) for at, thread in threads.items()}
        names = frozenset(call.name for call in calls.values() if call)
        if self._budget.allows(names):
            with self._budget.spending():
                state = rank.with_rest(state, names)
        history, stacks = self._histories.read(library, communicators)
        if history and is_multiple is False:
            calls = {t: c and completed(c, threads[t], history, stacks) for t, c in calls.items()}
        reading = reading._replace(
            communicators=tuple(communicators.records),
            holds_window_lock=any(window.locked for window in state.windows),
            mpi_state=replace(state, history=history),
            stacks=stacks,
        )
        return {at: reading._replace(call=calls.get(at)) for at in calls or [tid]}


class _Rank:
    def __init__(
        self,
        library: RankLibrary,
        cache: LibraryCache,
        known_requests: Learned[KnownRequests],
        communicators: Communicators,
        ranks: Sequence[int],
        imports: Imports,
    ) -> None:
        self._library, self._cache, self._ranks, self._imports = library, cache, ranks, imports
        self._known_requests, self.communicators = known_requests, communicators

    def call_of(self, thread: ThreadInCall, threads_in_mpi: int) -> Call | None:
        library = self._library
        entry = find_entry(library.space, thread)
        if entry and thread.boundary.is_wrapped and entry.name != thread.boundary.name:
            log.debug("the wrapper of %s is in %s", thread.boundary.name, entry.name)
            entry = None
        name = entry.name if entry else thread.boundary.name
        if not name:
            return None
        meaning, call = meaning_of(name), Call(name)
        if meaning.leaving:
            return call
        sites = CallSites(library.space, thread, self._imports)
        if entry and meaning.arguments:
            reader = CallInRank(
                library,
                entry,
                sites,
                self.communicators,
                lambda: self._requests,
                self._cache.type_sizes,
            )
            uses_window = meaning.arguments.window is not None
            call = reader.read(meaning.arguments, self.windows if uses_window else {})
        if threads_in_mpi > 1:  # the messages that were found may be another thread's
            call = replace(call, awaits=None, message_tag=None)
        if meaning.is_collective:
            return replace(call, in_loop=sites.in_loop())
        receives = any(operation.kind == "recv" for operation in call.operations or ())
        if not receives:
            return call
        after_wildcard = sites.follows_wildcard(library.abi.any_source)
        return replace(call, in_loop=sites.in_loop(), after_wildcard=after_wildcard)

    def with_rest(self, state: MpiState, calls: frozenset[str]) -> MpiState:
        """Return the state with the rank's windows and requests, and the messages that have come to
        it.
        """
        if self._imports.may_have_windows:
            state = replace(state, windows=tuple(self.windows.values()))
        # A rank that polls and naps is hardly ever caught inside MPI.
        if not calls and not self._imports.may_poll:
            return state
        is_leaving = any(meaning_of(name).leaving for name in calls)
        with Attempt("list its requests", EmulationError):
            if requests := self._requests:
                state = replace(
                    state,
                    posted=tuple(requests.posted(self._imports.only_start)[:MAX_LISTED]),
                    unstarted=tuple(requests.unstarted(self._imports.only_start)[:MAX_LISTED]),
                    arrived=tuple(requests.unexpected()[:MAX_LISTED]) or None,
                )
                if self._imports.has_collective_starts:
                    state = replace(state, collective_counts=tuple(requests.collective_counts()))
        arrived, of_collectives = self._early_messages(calls, is_leaving)
        if arrived is not None:
            state = replace(state, arrived=tuple(arrived[:MAX_LISTED]))
        if of_collectives is not None:
            state = replace(state, collective_messages=tuple(of_collectives[:MAX_LISTED]))
        return state

    def _early_messages(
        self, calls: frozenset[str], is_leaving: bool
    ) -> tuple[list[Operation] | None, list[Operation] | None]:
        """Return the program's messages that have come, and those of collectives."""
        quick = None
        if self._keeps_taking_messages_in(calls):
            quick = small_messages_on_world(self._library.space, self.communicators)
        if quick and (not any(quick) or self._cache.trusts_fragments):
            log.debug("read %d early messages without probing", sum(map(len, quick)))
            return quick
        inbox = Inbox(self._library, self.communicators, is_leaving)
        found = inbox.arrived, inbox.collective_messages
        if quick and all(Counter(a) == Counter(b) for a, b in zip(quick, found, strict=True)):
            log.debug("its early messages can be read without the emulator")
            self._cache.trusts_fragments = True
            self._cache.layouts.keep("early messages", True)
        return found

    def _keeps_taking_messages_in(self, calls: frozenset[str]) -> bool:
        """Say whether the rank's calls empty shared memory.

        Otherwise messages may lie there, and only a copy that runs can find them.
        """
        library, waits = self._library, any(map(_waits_for_ranks, calls))
        return library.is_open_mpi and waits and not library.space.target.is_stopped(library.tid)

    @cached_property
    def _requests(self) -> RankRequests | None:
        library, layout, ranks = self._library, self.communicators.layout, self._ranks
        layouts = self._cache.layouts
        known = self._known_requests.get(lambda: KnownRequests(library, layout, ranks, layouts))
        if not known:
            return None
        return RankRequests(library, known, self.communicators, self._cache.pools)

    @cached_property
    def windows(self) -> dict[int, Window]:
        with Attempt("list its windows", EmulationError):
            return read_windows(
                self._library, self.communicators, self._cache.pools, self._imports.possible
            )
        return {}


def _waits_for_ranks(call: str) -> bool:
    meaning = meaning_of(call)
    return meaning.kind in WAITING_KINDS and not (meaning.polls or meaning.file_io)


def _is_running(library: RankLibrary) -> bool:
    """Say whether the library is initialised and not yet finalised."""
    with Attempt("tell whether MPI is running", EmulationError):
        return bool(library.ask("Initialized") and not library.ask("Finalized"))
    return False
