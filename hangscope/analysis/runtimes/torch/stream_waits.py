"""The waits of ranks for what they have queued on their GPUs, and the waits of NCCL's messages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangscope.analysis.graph.waits import Doubt, Vertex, Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.runtimes.torch.collective_waits import (
    LONG_KERNEL,
    MAY_BE_OVER,
    MAY_RUN_BESIDE,
    CollectiveWaits,
)
from hangscope.analysis.runtimes.torch.histories import Counterpart, size_of
from hangscope.analysis.runtimes.torch.streams import Queued
from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import IssuedCall

_MAY_BE_MATCHED = Doubt("a peer whose history was not read may have issued its part", grave=True)


class Pairing(NamedTuple):
    """A message, and how its peer stands to it."""

    call: IssuedCall
    counterpart: Counterpart

    @property
    def differs_in_batching(self) -> bool:
        theirs = self.counterpart.call
        return theirs is not None and (theirs.batch is None) != (self.call.batch is None)

    @property
    def differs_in_size(self) -> bool:
        theirs = self.counterpart.call
        if not theirs or theirs.finished or not self.counterpart.is_exact:
            return False
        if self.differs_in_batching:  # they may use two communicators, and be numbered apart
            return False
        sizes = {size_of(self.call), size_of(theirs)}
        return len(sizes) == 2 and None not in sizes


class StreamWaits:
    def __init__(self, launch: Launch, collectives: CollectiveWaits) -> None:
        self._launch, self._collectives = launch, collectives
        self.streams = collectives.streams
        self.oldest: dict[int, Queued] = {}  # of each rank that waits for its queue
        self.overtaken: dict[int, tuple[Queued, frozenset[int]]] = {}  # see completed_elsewhere
        self._waits: list[Wait] = []

    def add(self, waiter: Waiter) -> bool:
        """Take the waiter if it waits for its GPU, which has unfinished operations."""
        state = waiter.state
        awaited = self.streams.awaited_by(state) if waiter.thread is state.lead else []
        if not awaited:
            return False
        for rank in waiter.ranks:
            self.oldest[rank] = self.streams.awaited_by(self._launch.ranks[rank])[0]
            if found := self.streams.completed_elsewhere(rank):
                self.overtaken[rank] = found
        if state.rank not in self.overtaken:
            self._waits.append(self._wait_for_any(list(waiter.vertices), awaited, waiter))
        return True

    def waits(self) -> list[Wait]:
        """Return all the waits. This must be asked before the collectives' are."""
        # A GPU goes on with its queue while its rank does something else.
        for rank in self.streams.queues.keys() - self.oldest.keys():
            vertex = self.streams.vertex_of(rank)
            if vertex != rank:
                self._waits.append(self._wait_for_any([vertex], self.streams.fronts(rank), None))
        return self._waits

    def point_of(self, queued: Queued) -> Waitpoint:
        if queued.is_collective:
            return self._collectives.collective_of(queued).point
        return Waitpoint("queued", (queued.rank, queued.first.order), queued.name)

    def by_point(self) -> dict[Vertex, list[Queued]]:
        """Return the waiting ranks' oldest operations, with each rank's share of each."""
        shares: dict[Vertex, list[Queued]] = defaultdict(list)
        for rank in sorted(self.oldest.keys() - self.overtaken.keys()):
            shares[self.point_of(self.oldest[rank])].append(self.oldest[rank])
        return shares

    def ranks_among(self, vertices: Iterable[Vertex]) -> set[int]:
        """Return the ranks that these vertices are, or whose GPUs they are."""
        keys = (vertex.key if isinstance(vertex, Waitpoint) else vertex for vertex in vertices)
        return {key for key in keys if isinstance(key, int)}

    def pairings(self, queued: Queued) -> Iterator[Pairing]:
        """Yield one for each message of the operation. A collective has none."""
        for call in () if queued.is_collective else queued.calls:
            yield Pairing(call, self.streams.histories.counterpart(queued.rank, queued.group, call))

    def _wait_for_any(
        self, vertices: list[Vertex], awaited: list[Queued], waiter: Waiter | None
    ) -> Wait:
        endless = []
        for queued in awaited:
            if queued.is_collective:
                collective = self._collectives.collective_of(queued)
                self._collectives.include(collective, waiter)
                is_endless = bool(self._collectives.dissenters(collective))
            else:
                self._waits.append(self._wait_for_peers(queued))
                is_endless = self._waits[-1].endless
            if is_endless:
                endless.append(queued)
        # A GPU does not get past an operation that can never end, whatever else it has queued.
        return Wait(
            vertices,
            [self.point_of(queued) for queued in endless or awaited],
            any_of=True,
            closed=True,
        )

    def _wait_for_peers(self, queued: Queued) -> Wait:
        pairings = list(self.pairings(queued))
        wait = Wait([self.point_of(queued)], closed=True)
        absent: set[Vertex] = set()  # the peers that have not issued their half
        behind: set[Vertex] = set()  # that have it queued behind something else
        unlike: set[Vertex] = set()  # that give another size
        unread: set[Vertex] = set()
        for pairing in pairings:
            peer, (status, theirs, _) = pairing.call.peer, pairing.counterpart
            if peer is None:
                wait.unread = f"the peer of {queued.name}"
            elif status == "absent" or peer in self._launch.gone:
                absent.add(peer)
            elif status == "unread":
                unread.add(peer)
            elif pairing.differs_in_size:
                unlike.add(peer)
            elif theirs and self.streams.is_behind_another(peer, theirs):
                behind.add(self.streams.vertex_of(peer))
        if not absent and self.streams.is_behind_another(queued.rank, queued.first):
            behind.add(self.streams.vertex_of(queued.rank))
        is_exact = all(pairing.counterpart.is_exact for pairing in pairings)
        wait.targets, wait.inferred = absent | behind | unlike, behind
        wait.endless = bool(unlike or absent & self._collectives.leaving)
        if not is_exact:
            # Part of a batch may be over, and without numbers it is not known which part.
            wait.any_of, wait.inferred = True, wait.targets
            wait.endless &= len(pairings) == 1
            if not wait.targets and len(pairings) > 1:
                wait.unread = f"which messages of {queued.name} are over"
        if unread and not wait.targets:
            wait.targets = wait.inferred = unread
            wait.any_of, wait.doubts = True, (_MAY_BE_MATCHED,)
            wait.unread = f"what the peer of {queued.name} has issued"
        elif wait.targets and not wait.endless:
            wait.doubts = (LONG_KERNEL if absent else MAY_RUN_BESIDE,)
        elif unlike and not queued.is_recorded:
            wait.doubts = (MAY_BE_OVER,)
        return wait
