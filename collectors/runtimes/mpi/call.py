"""From a call's raw arguments to world ranks, tags and sizes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from hangscope.model.calls import AmountPlaces, ArgumentPlaces, MessagePlaces, meaning_of
from hangscope.model.capture import Call, Operation, Share, Window
from hangscope.model.verbose import Attempt

from ...target.emulator import EmulationError
from ...words import from_bytes
from .amounts import Amounts, neighbours_of
from .communicators import Communicators, Resolved
from .library import RankLibrary
from .program.entry import Entry
from .program.sites import CallSites
from .requests.rank_requests import RankRequests

MAX_ARRAY = 1 << 16
MAX_LISTED_RANKS = 1024
_ENVELOPE = ("peer", "tag", "communicator")


class CallInRank:
    """Reads one call of one rank."""

    def __init__(
        self,
        library: RankLibrary,
        entry: Entry,
        sites: CallSites,
        communicators: Communicators,
        requests: Callable[[], RankRequests | None],
        type_sizes: dict[int | None, int],
    ) -> None:
        self._library, self._sites = library, sites
        self._communicators, self._requests = communicators, requests
        self._name, self._arguments = entry.name, entry.arguments
        self._amounts = Amounts(library, entry.arguments, entry.count_size, type_sizes)

    def read(self, places: ArgumentPlaces, windows: dict[int, Window]) -> Call:
        """Return the call with its arguments. `windows` are the rank's, by handle."""
        if places.requests is not None:
            return Call(self._name, operations=self._pending(places.requests))
        if places.messages:
            return self._messages(places)
        if places.window is not None:
            return self._one_sided(places, windows)
        if places.file is not None:
            file = self._arguments.get(places.file, 8)  # a pointer in every library
            if places.by_reference and file:
                file = self._library.space.word(file)
            group = self._group_of("File_get_group", file)
            return Call(self._name, self._communicators.index(group))
        return self._collective(places)

    def _messages(self, places: ArgumentPlaces) -> Call:
        on = self._communicators.resolve(self._handle(places.communicator))
        messages = [found for at in places.messages if (found := self._message(at, on))]
        meaning = meaning_of(self._name)
        if messages and meaning.names_one_message and meaning.nonblocking_form:
            only = self._completed_from_request(messages[0])
            return Call(self._name, only.communicator, operations=(only,))
        return Call(self._name, self._communicators.index(on), operations=tuple(messages) or None)

    def _message(self, places: MessagePlaces, on: Resolved | None) -> Operation | None:
        """Return one message of the call, or None if its peer is MPI_PROC_NULL."""
        abi, receives = self._library.abi, places.kind == "recv"
        peer, raw_tag = self._arguments.get(places.peer, 4), self._arguments.get(places.tag, 4)
        if peer == abi.proc_null:
            return None
        tag: int | Literal["any"] | None = raw_tag if raw_tag is None or raw_tag >= 0 else None
        world_peer = on.world_rank(peer) if on else None
        return Operation(
            places.kind,
            "any" if receives and peer == abi.any_source else world_peer,
            "any" if receives and raw_tag == abi.any_tag else tag,
            self._amounts.size(places.elements),
            self._communicators.index(on),
        )

    def _completed_from_request(self, message: Operation) -> Operation:
        """Return a message with its unread fields taken from its request.

        A frame may keep nothing but a pointer to the request that the call made.
        """
        lacking = [field for field in _ENVELOPE if getattr(message, field) is None]
        requests = self._requests() if lacking else None
        with Attempt("read the call's own request", EmulationError):
            found = requests.among(self._arguments.words_in_registers()) if requests else []
            if len(found) == 1 and found[0].kind == message.kind and _agree(message, found[0]):
                return replace(message, **{field: getattr(found[0], field) for field in lacking})
        return message

    def _pending(self, position: int) -> tuple[Operation, ...] | None:
        size = self._library.abi.handle_size
        array = self._arguments.get(position, 8)
        count = self._arguments.get(0, 4) if position else 1
        if not array or count is None or not 0 < count <= MAX_ARRAY:
            return None
        data = self._library.space.read(array, count * size)
        requests = self._requests()
        if not requests or len(data) < count * size:
            return None
        handles = [from_bytes(data[at : at + size]) for at in range(0, len(data), size)]
        with Attempt("read the requests", EmulationError):
            incomplete = requests.incomplete(handles).items()
            return tuple(self._named(found, position, place) for place, found in incomplete)
        return None

    def _named(self, operation: Operation, position: int, place: int) -> Operation:
        """Return a collective's operation with the name of the call that started it.

        Only the program knows which call started a collective.
        """
        if not operation.collective:
            return operation
        name, root = self._sites.start_of(position, place, self._library.abi.handle_size)
        on = self._communicators.resolved_at(operation.communicator)
        root = on.world_rank(root) if on and not on.is_inter else None
        return replace(operation, collective=replace(operation.collective, name=name, root=root))

    def _collective(self, places: ArgumentPlaces) -> Call:
        handle = self._handle(places.communicator)
        on = self._communicators.resolve(handle)
        root = self._root(places, on)
        # Only at its root do a gather's receive arguments mean anything.
        has_size = self._name != "MPI_Gather" or root == self._communicators.rank
        size = self._amounts.size(places.elements) if has_size else None
        call = Call(self._name, self._communicators.index(on), root, size)
        if handle is not None and on and (places.sends or places.receives):
            with Attempt("read what goes to each rank", EmulationError):
                call = self._with_shares(call, places, handle, on)
        with Attempt("read what the collective awaits", EmulationError):
            call = self._with_awaited(call, handle)
        return call

    def _root(self, places: ArgumentPlaces, on: Resolved | None) -> int | None:
        if places.root is None or not on:
            return None
        root = self._arguments.get(places.root, 4)
        is_own = on.is_inter and root == self._library.abi.root
        return self._communicators.rank if is_own else on.world_rank(root)

    def _with_shares(self, call: Call, places: ArgumentPlaces, handle: int, on: Resolved) -> Call:
        meaning = meaning_of(self._name)
        sources: Sequence[int | None] = on.peers
        targets: Sequence[int | None] = on.peers
        if meaning.among_neighbours:
            sources, targets = neighbours_of(self._library, handle, on)
            call = replace(call, sources=_listed(sources), targets=_listed(targets))
        elif meaning.rooted:
            if call.root is None or on.is_inter:
                return call
            others = on.peers if call.root == self._communicators.rank else []
            sources, targets = (others, [call.root]) if meaning.gathers else ([call.root], others)
        sends, receives = (
            self._shares(places.sends, targets),
            self._shares(places.receives, sources),
        )
        return replace(call, sends=sends, receives=receives)

    def _shares(
        self, places: AmountPlaces | None, peers: Sequence[int | None]
    ) -> tuple[Share, ...] | None:
        if not places or not peers:
            return None
        # With MPI_IN_PLACE for its buffer, a side's other arguments may be anything.
        if self._arguments.get(places.counts - 1, 8) == self._library.abi.in_place:
            return None
        if (
            meaning_of(self._name).rooted
            and len(peers) == 1
            and peers[0] == self._communicators.rank
        ):
            return None
        return self._amounts.shares(places, peers)

    def _with_awaited(self, call: Call, handle: int | None) -> Call:
        requests = self._requests()
        if not requests:
            return call
        steps = requests.blocking_steps(self._arguments.words_in_registers())
        # The MPICH family runs these as nonblocking collectives.
        if not steps and handle is not None and meaning_of(self._name).among_neighbours:
            steps = requests.latest_steps(handle)
        tags = {step.tag for step in steps}
        return replace(
            call,
            awaits=_listed(step.peer for step in steps) or None,
            message_tag=tags.pop() if len(tags) == 1 else None,
        )

    def _one_sided(self, places: ArgumentPlaces, windows: dict[int, Window]) -> Call:
        handle = self._handle(places.window)
        if places.by_reference and handle is not None:
            pointer = self._arguments.get(places.window or 0, 8) or 0
            handle = self._library.space.word(pointer, self._library.abi.handle_size)
        if handle not in windows and len(windows) == 1:
            handle = next(iter(windows))
        if handle is None or handle not in windows:
            return Call(self._name)
        window, on = windows[handle], self._group_of("Win_get_group", handle)
        targets = None
        if places.target is not None and on:
            targets = _listed([on.world_rank(self._arguments.get(places.target, 4))]) or None
        elif places.group is not None and (group := self._handle(places.group)):
            with Attempt("read the group of the epoch", EmulationError):
                targets = _listed(self._library.world_ranks(group))
        if targets is None:
            epochs = {"MPI_Win_start": window.started, "MPI_Win_complete": window.started}
            targets = (epochs | {"MPI_Win_wait": window.posted}).get(self._name)
        return Call(self._name, window.communicator, targets=targets)

    def _group_of(self, function: str, handle: int | None) -> Resolved | None:
        with Attempt(f"run MPI_{function}", EmulationError):
            if handle:
                return self._communicators.of_group(self._library.ask_group(function, handle))
        return None

    def _handle(self, position: int | None) -> int | None:
        if position is None:
            return None
        word = self._arguments.get(position, self._library.abi.handle_size)
        return None if word is None else self._library.handle(word)


def _agree(ours: Operation, theirs: Operation) -> bool:
    pairs = ((getattr(ours, field), getattr(theirs, field)) for field in _ENVELOPE)
    return all(a is None or b is None or a == b for a, b in pairs)


def _listed(ranks: Iterable[int | None]) -> tuple[int, ...] | None:
    distinct = sorted({rank for rank in ranks if rank is not None})
    return tuple(distinct) if len(distinct) <= MAX_LISTED_RANKS else None
