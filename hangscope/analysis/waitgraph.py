"""Who waits for whom, and what can never go on."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import networkx as nx

Vertex = Hashable  # a rank's number, or a Waitpoint


class Waitpoint(NamedTuple):
    """Anything in the graph that is not a rank: a collective, thread, process, lock or pipe."""

    kind: str
    key: Hashable
    label: str


class WaitGraph:
    """A vertex needs all its successors to go on, or with `any_of`, one of them."""

    def __init__(self) -> None:
        self.graph: nx.DiGraph[Any] = nx.DiGraph()
        self.any_of: set[Vertex] = set()
        self.gone: set[Vertex] = set()  # will never go on
        self.may_give_up: set[Vertex] = set()  # can stop waiting by itself

    def wait(
        self,
        waiter: Vertex,
        targets: Iterable[Vertex],
        any_of: bool = False,
        inferred: bool = False,
    ) -> None:
        self.graph.add_node(waiter)
        edges = ((waiter, target) for target in targets)
        self.graph.add_edges_from(edges, **({"inferred": True} if inferred else {}))
        if any_of:
            self.any_of.add(waiter)

    def targets(self, vertex: Vertex) -> Collection[Vertex]:
        return self.graph.succ[vertex] if vertex in self.graph else ()

    def stuck(self, patient: Collection[Vertex] = ()) -> set[Vertex]:
        """What is left once all that can go on is removed. The patient never give up."""
        needs = {
            vertex: min(degree, 1) if vertex in self.any_of else degree
            for vertex, degree in self.graph.out_degree
        }
        for vertex in self.may_give_up.difference(patient) & needs.keys():
            needs[vertex] = 0
        free = [vertex for vertex, count in needs.items() if not count and vertex not in self.gone]
        stuck = needs.keys() - free
        while free:
            for waiter in self.graph.predecessors(free.pop()):
                needs[waiter] -= 1
                if needs[waiter] == 0 and waiter in stuck:
                    stuck.remove(waiter)
                    free.append(waiter)
        return stuck

    def cores(self, stuck: set[Vertex]) -> list[set[Vertex]]:
        """The sink components of the stuck vertices. All the others are their victims."""
        return [
            component
            for component in self.components(stuck)
            if all(
                target in component or target not in stuck
                for vertex in component
                for target in self.graph.successors(vertex)
            )
        ]

    def cycles(self, within: set[Vertex]) -> list[set[Vertex]]:
        return [
            component
            for component in self.components(within)
            if len(component) > 1 or any(self.graph.has_edge(v, v) for v in component)
        ]

    def components(self, within: set[Vertex]) -> list[set[Vertex]]:
        # A filtered view is several times slower to search, so search it only where it differs.
        whole = all(
            target in within for vertex in within for target in self.graph.successors(vertex)
        ) and 2 * len(within) > len(self.graph)
        found = nx.strongly_connected_components(
            self.graph if whole else self.graph.subgraph(within)
        )
        return [component for component in found if component <= within]

    def reach(self, sources: Iterable[Vertex], backwards: bool = False) -> set[Vertex]:
        """The sources, and all that they wait for, or all that waits for them."""
        step = self.graph.predecessors if backwards else self.graph.successors
        seen = set(sources)
        pending = [vertex for vertex in seen if vertex in self.graph]
        while pending:
            fresh = set(step(pending.pop())) - seen
            seen |= fresh
            pending += fresh
        return seen

    def has_inferred_edge(self, within: Collection[Vertex]) -> bool:
        return any(
            inferred and target in within
            for vertex in within
            for target, inferred in self.edges(vertex)
        )

    def edges(self, vertex: Vertex) -> Iterator[tuple[Vertex, bool]]:
        """Each target, and whether the wait for it is inferred."""
        if vertex in self.graph:
            yield from (
                (target, "inferred" in data) for target, data in self.graph.succ[vertex].items()
            )


def ranks_in(vertices: Iterable[Vertex]) -> frozenset[int]:
    return frozenset(vertex for vertex in vertices if isinstance(vertex, int))
