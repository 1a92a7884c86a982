"""Waits for something that a process holds or serves. Each such thing is a point in the graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.ways_out import could_act
from hangscope.analysis.waiters import Waiter, Waiters

_SERVING_THREAD = Doubt("another thread of its holder could act")
_SHARER = Doubt("a process that shares its holder's descriptor could act")
_TIMEOUT = Doubt("its socket may have a timeout")


class ResourceWait(NamedTuple):
    kind: str  # lock, pipe-write, pipe-read, stdin, disk, child or connection
    waiter: Waiter
    point: Waitpoint
    holders: Sequence[ProcessState]


class ResourceWaits:
    def __init__(self, waiters: Waiters) -> None:
        self._waiters = waiters
        self.records: list[ResourceWait] = []
        self.may_end: set[Waiter] = set()  # they also wait for something that we cannot follow
        self.may_time_out: set[Waiter] = set()
        self._holder_waits: list[Wait] = []

    def add(
        self,
        kind: str,
        waiter: Waiter,
        label: str,
        holders: Sequence[ProcessState] = (),
        inferred: bool = False,
        sharers: Sequence[ProcessState] = (),
    ) -> None:
        """Any one of the holders can serve it, but a lock is free only when all let go.
        `sharers` have a holder's very descriptor, through a fork, and so can act in its place."""
        point = Waitpoint(kind, (waiter.vertex, label), label)
        self.records.append(ResourceWait(kind, waiter, point, holders))
        targets = [self._waiters.vertex_of(holder) for holder in holders]
        # Holders that were only inferred may hold other ranges of the file.
        wait = Wait([point], targets, any_of=kind != "lock" or inferred)
        wait.inferred = targets if inferred else ()
        # Locks and descriptors belong to a process, so a thread that makes no calls may serve.
        others = (t for holder in holders for t in holder.others if t is not waiter.thread)
        if any(map(could_act, others)):
            wait.doubts = (_SERVING_THREAD,)
        if any(could_act(thread) for sharer in sharers for thread in sharer.threads):
            wait.doubts += (_SHARER,)
        self._holder_waits.append(wait)

    def waits(self) -> Iterator[Wait]:
        points = defaultdict(list)
        for record in self.records:
            points[record.waiter].append(record.point)
        for waiter, awaited in points.items():
            syscall = waiter.thread.syscall
            may_end = waiter in self.may_end or bool(syscall and syscall.timed)
            doubts = (_TIMEOUT,) if waiter in self.may_time_out else ()
            yield Wait(waiter.vertices, awaited, any_of=True, may_end=may_end, doubts=doubts)
        yield from self._holder_waits
