"""The only way to the verdict `hung`, for every runtime and every signature."""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from hangscope.analysis.graph.wait_graph import WaitGraph
from hangscope.analysis.graph.waits import Doubt, Vertex

_OPEN = Doubt("it is not known who else could end the wait")


class Proof(NamedTuple):
    is_hung: bool
    doubts: dict[Doubt, set[Vertex]]  # why it is not, and whose waits they concern
    unread: list[str]
    has_inferred_wait: bool


def prove_hung(graph: WaitGraph, waiters: Collection[Vertex]) -> Proof:
    """Whether one of the waiters can never go on, and what their waits rest on.

    A waiter is hung if it stays stuck when everything goes as well as the evidence allows: each
    wait that is open or has a doubt ends, and each free vertex does all that others want of it.
    """
    is_hung = not graph.stuck().isdisjoint(waiters)
    involved = set(chain(waiters, filter(graph.deadlocked.__contains__, graph.beyond(waiters))))
    doubts: dict[Doubt, set[Vertex]] = defaultdict(set)
    unread: dict[str, None] = {}
    has_inferred_wait = False
    notable = {
        id(w): w for w in graph.waits_of(involved) if not w.is_certain or w.inferred or w.unread
    }
    for wait in notable.values():
        reasons = wait.doubts if wait.doubts or wait.closed else (_OPEN,)
        for doubt in () if is_hung else reasons:
            doubts[doubt].update(involved.intersection(wait.waiters))
        if not wait.idle:
            has_inferred_wait |= bool(wait.inferred)
            if wait.unread:
                unread[wait.unread] = None
    return Proof(is_hung, dict(sorted(doubts.items())), sorted(unread), has_inferred_wait)
