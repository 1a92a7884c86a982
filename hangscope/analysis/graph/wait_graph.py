"""Who waits for whom, and what can never go on."""

from collections.abc import Collection, Iterable, Iterator, KeysView, Sequence
from functools import cached_property
from typing import Any

import networkx as nx

from hangscope.analysis.graph.folding import interchangeable_vertices
from hangscope.analysis.graph.waits import Vertex, Wait

_NO_WAIT = Wait(())


class WaitGraph:
    """Takes and gives plain vertices. Inside, one delegate stands for each interchangeable set, so
    a million ranks in one collective cost networkx one node."""

    def __init__(self, waits: Sequence[Wait]) -> None:
        self._folded = {next(iter(block)): block for block in interchangeable_vertices(waits)}
        self._delegate = {v: delegate for delegate, block in self._folded.items() for v in block}
        self._waits: dict[Vertex, Wait] = {}
        self._graph: nx.DiGraph[Any] = nx.DiGraph()
        for wait in waits:
            targets = self.delegates(wait.targets)
            for waiter in self.delegates(wait.waiters):
                self._waits[waiter] = wait
                self._graph.add_node(waiter)
                self._graph.add_edges_from((waiter, target) for target in targets)

    def vertices(self) -> Iterator[Vertex]:
        """In the order of the waits, with one for each interchangeable set."""
        return iter(self._graph)

    def delegates(self, vertices: Iterable[Vertex]) -> KeysView[Vertex]:
        """One of each interchangeable set among them. What is true of it is true of its set."""
        return dict.fromkeys(self._delegate.get(vertex, vertex) for vertex in vertices).keys()

    def wait_of(self, vertex: Vertex) -> Wait:
        return self._waits.get(self._delegate.get(vertex, vertex), _NO_WAIT)

    def targets(self, vertex: Vertex) -> Collection[Vertex]:
        return self.wait_of(vertex).targets

    def stuck(self) -> set[Vertex]:
        """What can never go on, even if every doubtful wait ends."""
        return self._stuck

    @cached_property
    def deadlocked(self) -> set[Vertex]:
        """What can never go on, unless a doubtful wait ends."""
        if not any(wait.doubts for wait in self._waits.values()):
            return self._stuck
        return self._left_after_reduction(doubts_end_waits=False)

    def cores(self, stuck: set[Vertex]) -> list[set[Vertex]]:
        """The sink components of the stuck vertices. All the others are their victims."""
        within = {vertex for vertex in self.delegates(stuck) if not self.wait_of(vertex).idle}
        return [
            self._unfolded(component)
            for component in self._components(within)
            if all(
                target in component or target not in within
                for vertex in component
                for target in self._graph.successors(vertex)
            )
        ]

    def cycles(self, within: Iterable[Vertex]) -> list[set[Vertex]]:
        """The sets among these vertices in which each waits, at last, for itself."""
        return [
            self._unfolded(component)
            for component in self._components(set(self.delegates(within)))
            if len(component) > 1 or any(self._graph.has_edge(v, v) for v in component)
        ]

    def reach(self, sources: Iterable[Vertex], backwards: bool = False) -> set[Vertex]:
        """The sources, and all that they wait for, or all that waits for them."""
        step = self._graph.predecessors if backwards else self._graph.successors
        found = set(sources)
        pending = [vertex for vertex in self.delegates(found) if vertex in self._graph]
        reached: set[Vertex] = set()
        while pending:
            fresh = set(step(pending.pop())) - reached
            reached |= fresh
            pending += fresh
        return found | self._unfolded(reached)

    def direct_waiters(self, targets: Iterable[Vertex]) -> set[Vertex]:
        known = (vertex for vertex in self.delegates(targets) if vertex in self._graph)
        return self._unfolded({w for vertex in known for w in self._graph.predecessors(vertex)})

    @cached_property
    def _stuck(self) -> set[Vertex]:
        return self._left_after_reduction(doubts_end_waits=True)

    def _left_after_reduction(self, doubts_end_waits: bool) -> set[Vertex]:
        """Removes what can go on, then what that frees, and so on."""
        needs = {}
        for vertex, degree in self._graph.out_degree:
            wait = self.wait_of(vertex)
            if wait.may_end or (wait.doubts and doubts_end_waits):
                needs[vertex] = 0
            elif wait.endless:
                needs[vertex] = degree + 1
            else:
                needs[vertex] = min(degree, 1) if wait.any_of else degree
        free = [vertex for vertex, count in needs.items() if not count]
        left = needs.keys() - free
        while free:
            for waiter in self._graph.predecessors(free.pop()):
                needs[waiter] -= 1
                if needs[waiter] == 0 and waiter in left:
                    left.remove(waiter)
                    free.append(waiter)
        return self._unfolded(left)

    def _components(self, within: set[Vertex]) -> list[set[Vertex]]:
        within = {vertex for vertex in within if vertex in self._graph}
        # A filtered view is several times slower to search, so search it only where it differs.
        is_closed = all(t in within for vertex in within for t in self._graph.successors(vertex))
        use_whole = is_closed and 2 * len(within) > len(self._graph)
        found = nx.strongly_connected_components(
            self._graph if use_whole else self._graph.subgraph(within)
        )
        return [component for component in found if component <= within]

    def _unfolded(self, delegates: set[Vertex]) -> set[Vertex]:
        return delegates.union(*(self._folded[v] for v in delegates if v in self._folded))
