"""The waits of ranks that send, receive or complete requests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from hangscope.analysis.graph.waits import Doubt, Vertex, Wait, Waitpoint, is_point
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState, Status
from hangscope.analysis.runtimes.messaging.started_waits import StartedWaits
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import Meaning
from hangscope.model.capture import Operation
from hangscope.model.ranksets import unfold

EAGER_BYTES = 1024  # every library sends this much without waiting for the receiver
_MAY_BE_MATCHED = Doubt("a request that was not read may have its partner already", grave=True)

Offer = tuple[Waiter, Operation]
Request = tuple[ProcessState, Operation]


def operations_of(waiter: Waiter) -> tuple[Operation, ...]:
    """Return a waiter's operations.

    Where they were not read, return one with only the kind that the call's name gives.
    """
    call = waiter.thread.call
    read = call.operations if call else None
    if waiter.thread.status == Status.POLLING:
        # A loop can poll several things, of which a sample catches one or none.
        own = read or ()
        has_collective = any(operation.collective for operation in own)
        posted = library_of(waiter.state).posted
        others = [op for op in posted if not own or (op.collective and not has_collective)]
        read = (*own, *others) or read
    if read is not None:
        return read
    kind = waiter.thread.meaning.kind
    return (Operation("send" if kind == "send" else "recv" if kind == "recv" else None),)


class MessageWaits:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.waiters: dict[Vertex, Waiter] = {}
        self._threads: dict[int | None, list[Waiter]] = defaultdict(list)  # of ranks with several
        self._kinds: set[str | None] = set()  # of all their operations
        self.started = StartedWaits(launch)
        self._wildcards: dict[Waitpoint, Wait] = {}

    def add(self, waiter: Waiter) -> None:
        vertex = waiter.vertices[0]
        self.waiters[vertex] = waiter
        if not isinstance(vertex, int):
            self._threads[waiter.state.rank].append(waiter)
        for operation in operations_of(waiter):
            self._kinds.add(operation.kind)

    def of_rank(self, rank: int | None) -> list[Waiter]:
        """Return the waiters of a rank, with its leading thread first."""
        lead = None if rank is None else self.waiters.get(rank)
        return [lead] if lead else self._threads.get(rank, [])

    def waits(self) -> Iterator[Wait]:
        yield from map(self._wait_of, self.waiters.values())
        yield from self._wildcards.values()
        yield from self.started.waits()

    def within(self, core: set[Vertex]) -> list[Waiter]:
        """Return the waiters in the core of a deadlock, in the order of their ranks."""
        waiters = filter(None, map(self.waiters.get, core)) if self.waiters else ()
        return sorted(waiters, key=lambda waiter: waiter.states[0].rank or 0)

    def unmatched(self, waiter: Waiter) -> Sequence[Operation]:
        """Return a waiter's operations that no other rank's operation matches."""
        outstanding = _outstanding(waiter)
        if len(self._kinds) == 1:
            return outstanding
        return [op for op in outstanding if not any(self._partners(waiter, op))]

    def facing(self, waiter: Waiter, operation: Operation) -> Iterator[Offer]:
        """Yield the peer's operations of the opposite kind that are addressed to this rank."""
        rank = waiter.state.rank
        if operation.peer == "any":
            yield from self._sends_by_peer.get(rank, ())
        elif operation.peer is not None:
            for other in self.of_rank(operation.peer):
                for theirs in operations_of(other):
                    if theirs.peer in (rank, "any") and theirs.kind not in (None, operation.kind):
                        yield other, theirs

    @cached_property
    def _sends_by_peer(self) -> dict[int | None, list[Offer]]:
        sends: dict[int | None, list[Offer]] = defaultdict(list)
        for waiter in self.waiters.values():
            for operation in operations_of(waiter):
                if operation.kind == "send" and isinstance(operation.peer, int):
                    sends[operation.peer].append((waiter, operation))
        return sends

    def _partners(self, waiter: Waiter, operation: Operation) -> Iterator[Offer]:
        """Yield the operations that match this one, or would if what was not read agrees."""
        for other, theirs in self.facing(waiter, operation):
            offers = (waiter.state, operation), (other.state, theirs)
            if not tags_differ(operation, theirs) and not communicators_differ(*offers):
                yield other, theirs

    def _wait_of(self, waiter: Waiter) -> Wait:
        meaning, unmatched = waiter.thread.meaning, self.unmatched(waiter)
        # Either half of an exchange may be complete, so only one of them is sure to be awaited.
        wait = Wait(waiter.vertices, any_of=meaning.any_request or meaning.kind == "exchange")
        if _can_complete(waiter, meaning, unmatched):
            if not all(_is_fully_read(waiter, op) for op in _outstanding(waiter)):
                wait.unread = f"a peer, tag or communicator of {waiter.thread.doing}"
            return wait
        wait.may_end = meaning.kind in ("local", "other")  # as for a device, a file or a client
        peers = [op.peer for op in unmatched if isinstance(op.peer, int) and op.tag is not None]
        if len(peers) == len(unmatched):
            wait.targets = tuple(dict.fromkeys(peers))
        else:
            self._add_partly_read(wait, waiter, unmatched)
        wait.closed = not wait.unread
        return wait

    def _add_partly_read(self, wait: Wait, waiter: Waiter, unmatched: Sequence[Operation]) -> None:
        """Set the targets of a wait that has wildcards, collectives or unread peers."""
        known = [op for op in unmatched if self._has_known_partner(waiter, op)]
        awaited = known if known and not wait.any_of else unmatched
        targets = [self._target(waiter, op) for op in awaited]
        wait.targets = tuple(dict.fromkeys(targets))
        pairs = zip(targets, awaited, strict=True)
        wait.inferred = tuple(
            target
            for target, op in pairs
            if None in (op.peer, op.tag) and not is_point(target, "collective")
        )
        if any(op not in known for op in awaited):
            wait.unread = f"the peer of {waiter.thread.doing}"
            if not known and any(map(self._may_be_faced, unmatched)):
                wait.doubts = (_MAY_BE_MATCHED,)

    def _has_known_partner(self, waiter: Waiter, operation: Operation) -> bool:
        return operation.peer is not None or bool(self.started.key_of(waiter.state, operation))

    def _may_be_faced(self, operation: Operation) -> bool:
        """Say whether an operation with an unread peer may be matched.

        Receives alone never match each other.
        """
        has_other_kind = operation.kind is None or self._kinds != {operation.kind}
        return len(self.waiters) > 1 and has_other_kind

    def _target(self, waiter: Waiter, operation: Operation) -> Vertex:
        if isinstance(operation.peer, int):
            return operation.peer
        if collective := self.started.point_for(waiter, operation):
            return collective
        members = waiter.state.communicator(operation.communicator).members
        point = Waitpoint("anyone", members, "any rank")
        if point not in self._wildcards:
            wait = self._wildcards[point] = Wait([point], any_of=True, closed=bool(members))
            wait.targets = unfold(members) if members else self._launch.everyone
            if not members:
                wait.inferred, wait.unread = wait.targets, "a communicator's members"
        return point


def tags_differ(ours: Operation, theirs: Operation) -> bool:
    """Say whether two tags were both read and differ, with neither a wildcard."""
    return isinstance(ours.tag, int) and isinstance(theirs.tag, int) and ours.tag != theirs.tag


def communicators_differ(ours: Request, theirs: Request) -> bool:
    """Say whether the communicators of two requests were both read, and differ."""
    contexts = {state.communicator(op.communicator).context for state, op in (ours, theirs)}
    return len(contexts) == 2 and None not in contexts


def _outstanding(waiter: Waiter) -> Sequence[Operation]:
    """Return a waiter's operations, without the small send of an exchange, which has
    left already."""
    operations = operations_of(waiter)
    if waiter.thread.meaning.kind == "exchange":
        return [op for op in operations if not _is_eager_send(op)]
    return operations


def _can_complete(waiter: Waiter, meaning: Meaning, unmatched: Sequence[Operation]) -> bool:
    if meaning.any_request and len(unmatched) < len(operations_of(waiter)):
        return True
    if meaning.kind == "exchange":
        return all(op.kind == "send" for op in unmatched)
    return not unmatched


def _is_fully_read(waiter: Waiter, operation: Operation) -> bool:
    context = waiter.state.communicator(operation.communicator).context
    return None not in (operation.kind, operation.peer, operation.tag, context)


def _is_eager_send(operation: Operation) -> bool:
    return operation.kind == "send" and operation.size is not None and operation.size <= EAGER_BYTES
