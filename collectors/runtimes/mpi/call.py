"""From a call's raw arguments to world ranks, tags and sizes."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from hangscope.model.calls import ArgumentPlaces, MessagePlaces, meaning_of
from hangscope.model.capture import Call, Communicator, Operation, RankOrAny
from hangscope.model.verbose import Attempt, log

from ...stacks.arguments import Arguments
from ...target.emulator import EmulationError
from .communicators import Communicators, Resolved
from .library import RankLibrary
from .library_cache import LibraryCache
from .requests import Pending, Requests

MAX_ARRAY = 1 << 16


class CallInRank:
    def __init__(
        self,
        library: RankLibrary,
        cache: LibraryCache,
        communicators: Communicators,
        arguments: Arguments,
        ranks: Sequence[int],
    ) -> None:
        self._library, self._cache, self._communicators = library, cache, communicators
        self._arguments, self._ranks = arguments, ranks
        self._resolved: dict[int | None, Resolved | None] = {None: None}
        self.records: list[Communicator] = []

    def read(self, name: str, places: ArgumentPlaces, count_size: int) -> Call:
        if places.requests is not None:
            return Call(name, operations=self._pending(places.requests))
        on = self._resolve(self._handle(places.communicator))
        root = None
        if places.root is not None and on and not on.is_inter:
            root = _world_rank(on, self._arguments.get(places.root, 4))
        # Only at its root do a gather's receive arguments mean anything.
        has_size = name != "MPI_Gather" or root == self._ranks[0]
        messages = [self._message(message, on, count_size) for message in places.messages]
        makes_request = meaning_of(name).names_one_message and meaning_of(name).nonblocking_form
        if makes_request and (only := messages[0]):
            only = self._completed_from_request(only)
            return Call(name, only.communicator, operations=(only,))
        return Call(
            name,
            self._index(on),
            root,
            self._size(places.elements, count_size) if has_size else None,
            tuple(filter(None, messages)) or None,
        )

    def _message(
        self, message: MessagePlaces, on: Resolved | None, count_size: int
    ) -> Operation | None:
        abi, receives = self._library.abi, message.kind == "recv"
        peer, raw_tag = self._arguments.get(message.peer, 4), self._arguments.get(message.tag, 4)
        if peer == abi.proc_null:
            return None
        tag: int | Literal["any"] | None = raw_tag if raw_tag is None or raw_tag >= 0 else None
        return Operation(
            message.kind,
            "any" if receives and peer == abi.any_source else _world_rank(on, peer),
            "any" if receives and raw_tag == abi.any_tag else tag,
            self._size(message.elements, count_size),
            self._index(on),
        )

    def _completed_from_request(self, message: Operation) -> Operation:
        """A frame may keep nothing but a pointer to the request that the call made."""
        known = (message.peer, message.tag, message.communicator)
        requests = self._requests() if None in known else None
        with Attempt("read the call's own request", EmulationError):
            words = self._arguments.words_in_registers()
            found = requests.among(self._library.fresh(), words, self._ranks) if requests else []
            if len(found) == 1 and found[0].kind == message.kind:
                read = self._operation(found[0])
                pairs = list(zip(known, (read.peer, read.tag, read.communicator), strict=True))
                if all(None in pair or pair[0] == pair[1] for pair in pairs):
                    fields = ("peer", "tag", "communicator")
                    lacking = (field for field in fields if getattr(message, field) is None)
                    return replace(message, **{field: getattr(read, field) for field in lacking})
        return message

    def _requests(self) -> Requests | None:
        return self._cache.requests.get(
            lambda: Requests(self._library, self._communicators, self._ranks)
        )

    def _pending(self, position: int) -> tuple[Operation, ...] | None:
        library, size = self._library, self._library.abi.handle_size
        array = self._arguments.get(position, 8)
        count = self._arguments.get(0, 4) if position else 1
        if not array or count is None or not 0 < count <= MAX_ARRAY:
            return None
        data = library.space.read(array, count * size)
        requests = self._requests()
        if not requests or len(data) < count * size:
            return None
        handles = [
            int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)
        ]
        try:
            return tuple(
                map(self._operation, requests.pending(library.fresh(), handles, self._ranks))
            )
        except EmulationError as error:
            log.debug("could not read the requests: %s", error)
            return None

    def _operation(self, pending: Pending) -> Operation:
        on = self._resolve(pending.communicator)
        peer: RankOrAny | None = "any" if pending.peer == "any" else _world_rank(on, pending.peer)
        peer = pending.world_peer if peer is None else peer
        return Operation(pending.kind, peer, pending.tag, None, self._index(on))

    def _handle(self, position: int | None) -> int | None:
        word = (
            None
            if position is None
            else self._arguments.get(position, self._library.abi.handle_size)
        )
        return None if word is None else self._library.handle(word)

    def _resolve(self, handle: int | None) -> Resolved | None:
        if handle is not None and handle not in self._resolved:
            self._resolved[handle] = None
            try:
                self._resolved[handle] = self._communicators.resolve(
                    self._library, handle, self._ranks[0]
                )
            except EmulationError as error:
                log.debug("could not read communicator %#x: %s", handle, error)
                self._library = self._library.fresh()
        return self._resolved[handle]

    def _index(self, on: Resolved | None) -> int | None:
        if on and on.record not in self.records:
            self.records.append(on.record)
        return self.records.index(on.record) if on else None

    def _size(self, position: int | None, count_size: int) -> int | None:
        if position is None:
            return None
        count, datatype = self._arguments.get(position, count_size), self._handle(position + 1)
        if count is None or count < 0 or datatype is None:
            return None
        library, sizes = self._library, self._cache.type_sizes
        shared = library.predefined(datatype)
        with Attempt("read a datatype's size", EmulationError):
            size = sizes[shared] if shared in sizes else library.ask("Type_size", datatype)
            if shared:
                sizes[shared] = size
            return count * size if size >= 0 else None
        return None


def _world_rank(on: Resolved | None, rank: int | None) -> int | None:
    return on.peers[rank] if on and rank is not None and 0 <= rank < len(on.peers) else None
