"""The requests of one rank, in world ranks."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from hangscope.model.capture import CollectiveCount, Operation, PendingCollective, RankOrAny
from hangscope.model.verbose import Attempt, log

from ....target.emulator import EmulationError
from ..communicators import Communicators
from ..library import RankLibrary
from ..pools import Pools
from .collectives import Counter
from .known import KnownRequests
from .persistent import is_request_number
from .reading import Pending
from .search import find_requests

MAX_REQUESTS = 512


class Step(NamedTuple):
    """A message that a collective is waiting for."""

    peer: int
    tag: int
    communicator: int | None  # the handle of the program's
    sequence: int | None  # of a nonblocking collective


class RankRequests:
    """Reads the requests of one rank. Its methods raise EmulationError."""

    def __init__(
        self,
        library: RankLibrary,
        known: KnownRequests,
        communicators: Communicators,
        pools: Pools,
    ) -> None:
        self._library, self._known, self._communicators = library.fresh(), known, communicators
        self._pools, self._rank = pools, communicators.rank
        self._read: dict[int, Pending] = {}

    def incomplete(self, handles: list[int]) -> dict[int, Operation]:
        """Return each request that is not complete, by its place in the list."""
        library, abi = self._library, self._library.abi
        # A predefined request is one that was complete from the start.
        live = [
            (place, handle)
            for place, handle in enumerate(handles)
            if handle != abi.null_request and not library.predefined(handle)
        ]
        in_pools = {} if library.is_open_mpi else {library.handle_at(at): at for at in self._found}
        addresses: dict[int, int | None] = {}
        for place, handle in live[:MAX_REQUESTS]:
            address = in_pools.get(handle) or library.address_of("Request", handle)
            if not address or not self._known.is_complete(library, address):
                addresses[place] = address
        pending = {place: self._at(at) if at else Pending() for place, at in addresses.items()}
        operations = {place: self._operation(found) for place, found in pending.items()}
        if len(live) > MAX_REQUESTS:
            operations[live[MAX_REQUESTS][0]] = Operation()  # which stands for the rest
        return operations

    def among(self, words: Iterable[int]) -> list[Operation]:
        """Return the program's pending messages that some of these words point to."""
        found = (self._at(address) for address in self._pointed_to(words))
        return [self._operation(pending) for pending in found if not pending.is_internal]

    def posted(self, name: str | None) -> list[Operation]:
        """Return the program's incomplete requests that can be found and that say something.

        `name` is that of the call which started the collectives among them.
        """
        found = [self._at(address) for address in self._pending if address not in self._idle]
        messages = [p for p in found if p.is_internal is False and p.tag is not None]
        # Open MPI's collectives are found only through their messages.
        busy = {step.communicator for step in self._steps(self._pending) if step.sequence}
        busy |= {pending.communicator for pending in found if pending.is_collective}
        collectives = [_named(self._collective(on, is_active=True), name) for on in busy if on]
        # In the MPICH family a persistent request and the one that it starts look alike.
        return [*dict.fromkeys(map(self._operation, messages)), *collectives]

    def unexpected(self) -> list[Operation]:
        """Return the program's messages that have come, where the library keeps them
        in requests."""
        found = (self._at(address) for address, has_come in self._incomplete.items() if has_come)
        return [self._operation(p._replace(kind="send")) for p in found if p.is_internal is False]

    def unstarted(self, name: str | None) -> list[Operation]:
        return [_named(self._operation(self._at(at), is_active=False), name) for at in self._idle]

    def blocking_steps(self, words: Iterable[int]) -> list[Step]:
        """Return what a blocking collective waits for.

        `words` may point to some of its requests.
        """
        steps = self._steps([*self._pending, *self._pointed_to(words)])
        return [step for step in steps if step.sequence is None]

    def latest_steps(self, communicator: int) -> list[Step]:
        """Return what the last nonblocking collective on a communicator waits for."""
        count = self._count(communicator)
        steps = self._steps(self._pending)
        return [s for s in steps if s.communicator == communicator and s.sequence == count]

    def collective_counts(self) -> list[CollectiveCount]:
        """Return the count of nonblocking collectives on each of the program's communicators."""
        communicators, counts = self._communicators, []
        for handle in communicators.addresses:
            count = self._count(handle)
            is_alone = handle == self._library.abi.self
            if count is None or is_alone or communicators.parent_of(handle) != handle:
                continue
            index = communicators.index(communicators.resolve(handle))
            if index is not None:
                counts.append(CollectiveCount(index, count))
        return counts

    @cached_property
    def _found(self) -> list[int]:
        return find_requests(self._library, self._known, self._pools)

    @cached_property
    def _incomplete(self) -> dict[int, bool]:
        """Return, for each request that is not complete, whether it is really a message that has
        come.
        """
        addresses = [at for at in self._found if self._known.is_pending(self._library, at)]
        if len(addresses) > MAX_REQUESTS:
            log.debug("reading only %d of %d pending requests", MAX_REQUESTS, len(addresses))
        found = {address: self._at(address) for address in addresses[:MAX_REQUESTS]}
        copy, incomplete = self._library.fresh(), {}
        with Attempt("tell receives from messages that have come", EmulationError):
            for address, pending in found.items():
                incomplete[address] = self._known.is_unexpected(copy, address, pending)
        return incomplete

    @cached_property
    def _idle(self) -> list[int]:
        return [at for at in self._found if self._known.is_unstarted(self._library, at, self._rank)]

    @property
    def _pending(self) -> list[int]:
        return [address for address, has_come in self._incomplete.items() if not has_come]

    @cached_property
    def _counter(self) -> Counter | None:
        return self._known.collectives(self._library, self._rank).counter

    def _count(self, communicator: int) -> int | None:
        address = self._communicators.addresses.get(communicator)
        return self._counter.started(self._library, address) if self._counter and address else None

    def _pointed_to(self, words: Iterable[int]) -> list[int]:
        library, known = self._library, self._known
        return [
            address
            for address in words
            if known.is_message(library, address)
            if library.is_open_mpi or is_request_number(library.number_at(address))
            if not known.is_complete(library, address)
        ]

    def _at(self, address: int) -> Pending:
        if address not in self._read:
            self._read[address] = Pending()
            with Attempt(f"read the request at {address:#x}", EmulationError):
                found = self._known.read(self._library, self._communicators, address)
                self._read[address] = found
        return self._read[address]

    def _steps(self, addresses: list[int]) -> list[Step]:
        steps = []
        for pending in map(self._at, set(addresses)):
            peer, tag, on = self._peer(pending), pending.tag, pending.communicator
            if not pending.is_internal or not isinstance(peer, int) or not isinstance(tag, int):
                continue
            parent = None if on is None else self._communicators.parent_of(on)
            sequence = self._counter.sequence_of(tag) if self._counter else 0
            count = self._count(parent) if parent else None
            is_nonblocking = sequence >= 1 and (count is None or sequence <= count)
            steps.append(Step(peer, tag, parent, sequence if is_nonblocking else None))
        return steps

    def _peer(self, pending: Pending) -> RankOrAny | None:
        if pending.peer == "any":
            return "any"
        on = self._communicators.resolve(pending.communicator)
        peer = on.world_rank(pending.peer) if on else None
        return pending.world_peer if peer is None else peer

    def _operation(self, pending: Pending, is_active: bool = True) -> Operation:
        if pending.is_collective:
            return self._collective(pending.communicator, is_active)
        index = self._communicators.index(self._communicators.resolve(pending.communicator))
        return Operation(pending.kind, self._peer(pending), pending.tag, None, index)

    def _collective(self, on: int | None, is_active: bool) -> Operation:
        """Return the operation of a nonblocking collective.

        Its messages are known only where no other collective on its communicator has any.
        """
        steps = [step for step in self._steps(self._pending) if step.sequence and is_active]
        if on is None and len({step.communicator for step in steps}) == 1:
            on = steps[0].communicator
        steps = [step for step in steps if step.communicator == on]
        sequences = {step.sequence for step in steps}
        found = PendingCollective()
        if len(sequences) == 1:
            awaits = tuple(sorted({step.peer for step in steps}))
            found = PendingCollective(sequence=sequences.pop(), awaits=awaits)
        index = self._communicators.index(self._communicators.resolve(on))
        return Operation(communicator=index, collective=found)


def _named(operation: Operation, name: str | None) -> Operation:
    if not operation.collective:
        return operation
    return replace(operation, collective=replace(operation.collective, name=name))
