"""Searching a directed graph that is held as each vertex's neighbours."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import networkx as nx

from hangscope.analysis.graph.waits import Vertex

Neighbours = Mapping[Vertex, Collection[Vertex]]  # a vertex that has none may be left out
MAX_FOR_NETWORKX = 10_000  # it takes a kilobyte a vertex


def reached_from(
    sources: Iterable[Vertex], neighbours: Neighbours, within: set[Vertex] | None = None
) -> set[Vertex]:
    """All that lies one step or more from a source, by way of the vertices `within`."""
    reached = set(chain.from_iterable(filter(None, map(neighbours.get, sources))))
    if within is not None:
        reached &= within
    pending = list(reached)
    for vertex in pending:
        for neighbour in neighbours.get(vertex, ()):
            if neighbour not in reached and (within is None or neighbour in within):
                reached.add(neighbour)
                pending.append(neighbour)
    return reached


def cyclic_components(
    within: set[Vertex], successors: Neighbours, predecessors: Neighbours
) -> list[set[Vertex]]:
    """The strongly connected components that have a cycle.

    A large deadlock is nearly always one such component, with victims that hang on it. So that one
    is split off, and the victims are peeled away, before networkx searches the rest.
    """
    found = []
    if len(within) > MAX_FOR_NETWORKX:
        hub = max(within, key=lambda vertex: len(successors.get(vertex, ())))
        ahead = reached_from([hub], successors, within)
        if hub in ahead:
            found.append(reached_from([hub], predecessors, ahead))
            within = within - found[0]
        within = _without_unawaited(within, successors)
    graph: nx.DiGraph[Vertex] = nx.DiGraph()
    graph.add_edges_from((v, t) for v in within for t in successors.get(v, ()) if t in within)
    components = nx.strongly_connected_components(graph)
    return found + [c for c in components if len(c) > 1 or any(graph.has_edge(v, v) for v in c)]


def _without_unawaited(within: set[Vertex], successors: Neighbours) -> set[Vertex]:
    """Removes what nothing leads to, then what only those led to, and so on."""
    ways_in = Counter(chain.from_iterable(filter(None, map(successors.get, within))))
    removed = list(within.difference(ways_in))
    for vertex in removed:
        for target in successors.get(vertex, ()):
            ways_in[target] -= 1
            if not ways_in[target] and target in within:
                removed.append(target)
    return within.difference(removed)
