"""Who waits for whom, and what can never go on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, filterfalse, repeat

from hangscope.analysis.graph.components import Neighbours, cyclic_components, reached_from
from hangscope.analysis.graph.folding import interchangeable_vertices
from hangscope.analysis.graph.waits import Vertex, Wait, Waitpoint

_NO_WAIT = Wait(())


class WaitGraph:
    """Takes and gives plain vertices. Inside, one delegate stands for each interchangeable set, so
    a million ranks in one collective are one vertex."""

    def __init__(self, waits: Sequence[Wait]) -> None:
        self._folded = {block[0]: block for block in interchangeable_vertices(waits)}
        self._delegate: dict[Vertex, Vertex] = {}
        for delegate, block in self._folded.items():
            self._delegate.update(zip(block, repeat(delegate)))
        self._waits: dict[Vertex, Wait] = {}
        self._successors: dict[Vertex, Collection[Vertex]] = {}
        for wait in waits:
            targets = self.delegates(wait.targets)
            for waiter in self.delegates(wait.waiters):
                self._waits[waiter], self._successors[waiter] = wait, targets

    def vertices(self) -> Iterable[Vertex]:
        """One for each interchangeable set. Those that are awaited come first."""
        return chain(self._predecessors, filterfalse(self._predecessors.__contains__, self._waits))

    @cached_property
    def points(self) -> list[Waitpoint]:
        """The vertices that are no ranks."""
        return [vertex for vertex in self.vertices() if isinstance(vertex, Waitpoint)]

    def delegates(self, vertices: Collection[Vertex]) -> Collection[Vertex]:
        """One of each interchangeable set among them. What is true of it is true of its set."""
        if not self._delegate:
            return vertices
        delegates = tuple(dict.fromkeys(map(self._delegate.get, vertices, vertices)))
        return vertices if delegates == vertices else delegates  # which spares a copy for each rank

    def wait_of(self, vertex: Vertex) -> Wait:
        return self._waits.get(self._delegate.get(vertex, vertex), _NO_WAIT)

    def waits_of(self, vertices: Collection[Vertex]) -> Iterator[Wait]:
        """Of those that have one. A wait comes once for each of its delegates."""
        return filter(None, map(self._waits.get, self.delegates(vertices)))

    def targets(self, vertex: Vertex) -> Collection[Vertex]:
        return self._waits.get(self._delegate.get(vertex, vertex), _NO_WAIT).targets

    def waiters_for_locks(self) -> list[Vertex]:
        return [vertex for vertex, wait in self._waits.items() if wait.lock]

    def stuck(self) -> set[Vertex]:
        """What can never go on, even if every wait that is open or doubtful ends."""
        return self._stuck

    @cached_property
    def deadlocked(self) -> set[Vertex]:
        """What can never go on, unless a wait that is open or doubtful ends."""
        if all(w.is_certain or not (w.targets or w.endless) for w in self._waits.values()):
            return self._stuck
        return self._left_after_reduction(doubts_end_waits=False)

    def cores(self, stuck: set[Vertex]) -> list[set[Vertex]]:
        """The sink components of the stuck vertices. All the others are their victims."""
        idle = [vertex for vertex, wait in self._waits.items() if wait.idle]
        within = self._as_set(stuck).difference(idle) if idle else self._as_set(stuck)
        cycles = cyclic_components(within, self._successors, self._predecessors)
        closed = [cycle for cycle in cycles if not self._leads_out(cycle, within)]
        ends = (v for v in within.difference(*cycles) if not self._leads_out({v}, within))
        return [self._unfolded(component) for component in (*closed, *({end} for end in ends))]

    def cycles(self, within: Collection[Vertex]) -> list[set[Vertex]]:
        """The sets among these vertices in which each waits, at last, for itself."""
        if not within:
            return []
        found = cyclic_components(self._as_set(within), self._successors, self._predecessors)
        return list(map(self._unfolded, found))

    def reach(self, sources: Collection[Vertex], backwards: bool = False) -> set[Vertex]:
        """The sources, and all that they wait for, or all that waits for them."""
        reached = self.beyond(sources, backwards)
        reached.update(iter(sources))  # given a set, it would make room for all of it
        return reached

    def beyond(self, sources: Collection[Vertex], backwards: bool = False) -> set[Vertex]:
        """Likewise, but with a source only if a wait leads to it."""
        step = self._predecessors if backwards else self._successors
        return self._unfolded(reached_from(self.delegates(sources), step))

    def direct_waiters(self, targets: Collection[Vertex]) -> set[Vertex]:
        waiters = (self._predecessors.get(target, ()) for target in self.delegates(targets))
        return self._unfolded(set(chain.from_iterable(waiters)))

    @cached_property
    def _predecessors(self) -> Neighbours:
        found = defaultdict(list)
        for waiter, targets in self._successors.items():
            for target in targets:
                found[target].append(waiter)
        return found

    @cached_property
    def _stuck(self) -> set[Vertex]:
        return self._left_after_reduction(doubts_end_waits=True)

    def _left_after_reduction(self, doubts_end_waits: bool) -> set[Vertex]:
        """Removes what can go on, then what that frees, and so on."""
        free = list(self._predecessors.keys() - self._waits.keys())
        needs = {}
        for (vertex, wait), targets in zip(
            self._waits.items(), self._successors.values(), strict=True
        ):
            is_doubted = doubts_end_waits and not wait.is_certain
            if wait.may_end or is_doubted or not (targets or wait.endless):
                free.append(vertex)
            else:
                needs[vertex] = wait.releases_needed(len(targets))
        for vertex in free:
            for waiter in self._predecessors.get(vertex, ()):
                if waiter in needs:
                    needs[waiter] -= 1
                    if not needs[waiter]:
                        del needs[waiter]
                        free.append(waiter)
        return self._unfolded(set(iter(needs)))  # from a dict, a set is made twice as large

    def _leads_out(self, component: set[Vertex], within: set[Vertex]) -> bool:
        if len(component) == len(within):
            return False
        targets = chain.from_iterable(self._successors.get(vertex, ()) for vertex in component)
        return any(target in within and target not in component for target in targets)

    def _as_set(self, vertices: Collection[Vertex]) -> set[Vertex]:
        """Of their delegates. It may be the very set that was given."""
        delegates = self.delegates(vertices)
        return delegates if isinstance(delegates, set) else set(delegates)

    def _unfolded(self, delegates: set[Vertex]) -> set[Vertex]:
        """In place."""
        blocks = [self._folded[vertex] for vertex in self._folded.keys() & delegates]
        delegates.update(chain.from_iterable(blocks))
        return delegates
