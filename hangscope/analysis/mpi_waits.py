"""The edges of ranks that wait in MPI or torch.distributed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis import torch
from hangscope.analysis.activity import Member, Strand
from hangscope.analysis.waitgraph import Vertex, WaitGraph, Waitpoint
from hangscope.analysis.world import World
from hangscope.model.capture import Call, Communicator, Operation
from hangscope.model.mpi_names import (
    COLLECTIVE,
    EXCHANGES,
    POLLING,
    RECEIVES,
    ROOTED,
    SENDS,
    STARTUP,
    WAITS,
)
from hangscope.model.ranksets import unfold

FINALIZE = "MPI_Finalize"
ONE_SIDED = ("MPI_Win_lock", "MPI_Win_unlock", "MPI_Win_flush", "MPI_Put", "MPI_Get", "MPI_Acc")
EAGER_BYTES = 1024  # every library sends this much without waiting for the receiver
_ANY_REQUEST = ("MPI_Waitany", "MPI_Waitsome", "MPI_Testany", "MPI_Testsome")
_NEED_A_PEER = (
    *SENDS,
    *RECEIVES,
    *EXCHANGES,
    *WAITS,
    *POLLING,
    *ONE_SIDED,
    "MPI_Win_",
    "dist.",
    torch.WORK_WAIT,
)
_SYNCHRONISING = ("Barrier", "Allreduce", "Allgather", "Alltoall", "Finalize", "Comm_split")


class Collective(NamedTuple):
    name: str
    members: str | None
    context: int | None
    root: int | None

    def may_be(self, other: "Collective") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))


class Waiter(NamedTuple):
    vertex: Vertex
    member: Member
    strand: Strand
    call: Call

    def communicator(self, index: int | None) -> Communicator:
        return Communicator() if index is None else self.member.node.communicators[index]

    def operations(self) -> tuple[Operation, ...]:
        """At least one, which may be wholly unknown."""
        if self.call.operations:
            return self.call.operations
        if self.call.name in (*SENDS, torch.SEND):
            return (Operation("send"),)
        return (Operation("recv" if self.call.name in (*RECEIVES, torch.RECEIVE) else None),)


def is_collective(name: str) -> bool:
    return bool(COLLECTIVE.fullmatch(name)) or torch.is_collective(name)


def is_startup(name: str) -> bool:
    return name in STARTUP or name == torch.RENDEZVOUS


class MpiWaits:
    def __init__(self, world: World, graph: WaitGraph, waiters: list[Waiter]) -> None:
        self._world, self._graph = world, graph
        self.collectives: dict[Waitpoint, list[Waiter]] = defaultdict(list)
        self.messages: dict[Vertex, Waiter] = {}
        self._by_rank: dict[int | None, list[Waiter]] = defaultdict(list)
        for waiter in waiters:
            if is_collective(waiter.call.name) or is_startup(waiter.call.name):
                self.collectives[self._collective_of(waiter)].append(waiter)
            else:
                self.messages[waiter.vertex] = waiter
                self._by_rank[waiter.member.rank].append(waiter)
        self._sends_to: dict[int | None, list[tuple[Waiter, Operation]]] | None = None
        self._kinds = {op.kind for waiter in self.messages.values() for op in waiter.operations()}
        self.unsure: set[Vertex] = set()
        self._add_collectives()
        for waiter in self.messages.values():
            self._add_messages(waiter)

    def unmatched(self, waiter: Waiter) -> list[Operation]:
        """Those that nothing faces. A send and a receive that match can complete."""
        operations = waiter.operations()
        if waiter.call.name in EXCHANGES:
            operations = tuple(op for op in operations if not _has_left(op))
        return [op for op in operations if not self._is_matched(waiter, op)]

    def facing(self, waiter: Waiter, operation: Operation) -> Iterator[tuple[Waiter, Operation]]:
        """The peer's operations of the opposite kind that are addressed to this rank."""
        rank = waiter.member.rank
        if operation.peer == "any":
            yield from self._sends().get(rank, ())
        elif operation.peer is not None:
            for other in self._by_rank.get(operation.peer, ()):
                for theirs in other.call.operations or ():
                    if theirs.peer in (rank, "any") and theirs.kind not in (None, operation.kind):
                        yield other, theirs

    def _sends(self) -> dict[int | None, list[tuple[Waiter, Operation]]]:
        if self._sends_to is None:
            self._sends_to = defaultdict(list)
            for waiter in self.messages.values():
                for operation in waiter.operations():
                    if operation.kind == "send" and isinstance(operation.peer, int):
                        self._sends_to[operation.peer].append((waiter, operation))
        return self._sends_to

    def _is_matched(self, waiter: Waiter, operation: Operation) -> bool:
        return any(
            tags_match(operation, theirs) and communicators_match(waiter, operation, other, theirs)
            for other, theirs in self.facing(waiter, operation)
        )

    def _collective_of(self, waiter: Waiter) -> Waitpoint:
        name = waiter.call.name.replace("MPI_Init_thread", "MPI_Init")
        communicator = waiter.communicator(waiter.call.communicator)
        key = Collective(name, communicator.members, communicator.context, waiter.call.root)
        return Waitpoint("collective", key, name)

    def _add_collectives(self) -> None:
        keys = {
            point: key for point in self.collectives if isinstance(key := point.key, Collective)
        }
        vague = [point for point, key in keys.items() if _is_vague(key)]
        for point, key in keys.items():
            alike = [
                other for other in (keys if point in vague else vague) if keys[other].may_be(key)
            ]
            present = {w.member.rank for other in (point, *alike) for w in self.collectives[other]}
            on_world = key.name == FINALIZE or is_startup(key.name)
            members = unfold(key.members) if key.members else self._world.everyone
            known = on_world or key.members is not None
            # Members may have left any other collective already, so one of the absent may do.
            needs_all = known and (on_world or key.name.removeprefix("MPI_") in _SYNCHRONISING)
            self._graph.wait(point, members - present, any_of=not needs_all, inferred=not known)
            if is_startup(key.name):
                self._graph.may_give_up.add(point)
            for waiter in self.collectives[point]:
                self._graph.wait(waiter.vertex, [point])

    def _add_messages(self, waiter: Waiter) -> None:
        name, unmatched = waiter.call.name, self.unmatched(waiter)
        # Either half of an exchange may be complete, so only one of them is sure to be awaited.
        one_will_do = name in _ANY_REQUEST or name in EXCHANGES
        offered = [op for op in waiter.operations() if name not in EXCHANGES or not _has_left(op)]
        if not unmatched or (name in _ANY_REQUEST and len(unmatched) < len(offered)):
            self._graph.wait(waiter.vertex, [])
            return
        if name in EXCHANGES and not any(op.kind == "recv" for op in unmatched):
            self._graph.wait(waiter.vertex, [])
            return
        known = [op for op in unmatched if op.peer is not None]
        for operation in known if known and not one_will_do else unmatched:
            exact = operation.peer is not None and operation.tag is not None
            target = self._target(waiter, operation)
            self._graph.wait(waiter.vertex, [target], one_will_do, inferred=not exact)
        if not name.startswith(_NEED_A_PEER):
            self._graph.may_give_up.add(waiter.vertex)  # as for a device, a file or a client
        elif not known and any(self._may_be_faced(operation) for operation in unmatched):
            self.unsure.add(waiter.vertex)

    def _may_be_faced(self, operation: Operation) -> bool:
        """For an operation whose peer was not read: receives alone can never match each other."""
        return len(self.messages) > 1 and (
            operation.kind is None or self._kinds != {operation.kind}
        )

    def _target(self, waiter: Waiter, operation: Operation) -> Vertex:
        if isinstance(operation.peer, int):
            return operation.peer
        members = waiter.communicator(operation.communicator).members
        point = Waitpoint("anyone", members, "any rank")
        if point not in self._graph.graph:
            candidates = unfold(members) if members else self._world.everyone
            self._graph.wait(point, candidates, any_of=True, inferred=members is None)
        return point


def tags_match(ours: Operation, theirs: Operation) -> bool:
    return ours.tag == theirs.tag or not {ours.tag, theirs.tag}.isdisjoint({None, "any"})


def communicators_match(waiter: Waiter, ours: Operation, other: Waiter, theirs: Operation) -> bool:
    contexts = (
        waiter.communicator(ours.communicator).context,
        other.communicator(theirs.communicator).context,
    )
    return None in contexts or contexts[0] == contexts[1]


def _has_left(operation: Operation) -> bool:
    return operation.kind == "send" and operation.size is not None and operation.size <= EAGER_BYTES


def _is_vague(key: Collective) -> bool:
    return key.members is None or key.context is None or (key.root is None and key.name in ROOTED)
