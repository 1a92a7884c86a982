"""Waits for something that a process holds or serves. Each such thing is a point in the graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.states import ProcessState, ThreadState
from hangscope.analysis.job.ways_out import (
    HANDLER,
    could_act,
    is_in_private_wait,
    may_await_a_signal,
)
from hangscope.analysis.waiters import Waiter, Waiters

_SERVING_THREAD = Doubt("another thread of its holder could act")
_SHARER = Doubt("a process that shares its holder's descriptor could act")
_TIMEOUT = Doubt("its socket may have a timeout")
# A signal handler can write to a pipe, post a semaphore, or tell a child to end.
_ENDED_BY_HANDLERS = ("child", "pipe-read", "semaphore")


class ResourceWait(NamedTuple):
    kind: str  # lock, semaphore, pipe-write, pipe-read, stdin, disk, child or connection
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
        sharers: Sequence[ProcessState] = (),
        closed: bool = False,
    ) -> Wait:
        """Adds a wait that any one of the holders can serve, and returns that of its point.

        `sharers` have a holder's very descriptor, through a fork, and so can act in its place.
        `closed` says that no process but these has the thing.
        """
        point = Waitpoint(kind, (waiter.vertex, label), label)
        self.records.append(ResourceWait(kind, waiter, point, holders))
        # Locks and descriptors belong to a process, so any of its threads may serve.
        threads = [(h, t) for h in holders for t in h.others if t is not waiter.thread]
        able = [(holder, thread) for holder, thread in threads if could_act(thread)]
        followed = [(holder, thread) for holder, thread in able if _is_awaited(holder, thread)]
        targets = [self._waiters.vertex_of(holder) for holder in holders]
        targets += [self._waiters.vertex_of(holder, thread) for holder, thread in followed]
        wait = Wait([point], targets, any_of=True, closed=closed)
        if len(followed) < len(able):
            wait.doubts = (_SERVING_THREAD,)
        if any(could_act(thread) for sharer in sharers for thread in sharer.threads):
            wait.doubts += (_SHARER,)
        if kind in _ENDED_BY_HANDLERS and may_await_a_signal(waiter.state):
            wait.doubts += (HANDLER,)
        self._holder_waits.append(wait)
        return wait

    def waits(self) -> Iterator[Wait]:
        points = defaultdict(list)
        for record in self.records:
            points[record.waiter].append(record.point)
        for waiter, awaited in points.items():
            syscall = waiter.thread.syscall
            may_end = waiter in self.may_end or bool(syscall and syscall.timed)
            doubts = (_TIMEOUT,) if waiter in self.may_time_out else ()
            yield Wait(
                waiter.vertices, awaited, any_of=True, closed=True, may_end=may_end, doubts=doubts
            )
        yield from self._holder_waits


def _is_awaited(holder: ProcessState, thread: ThreadState) -> bool:
    """Tells whether its process waits for a thread that itself waits for known processes."""
    return is_in_private_wait(holder.lead) and bool(thread.thread.partners)
