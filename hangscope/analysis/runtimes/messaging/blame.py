"""The fewest ranks whose behaviour explains some pairs that do not fit."""

from collections.abc import Collection, Iterable, Mapping

import networkx as nx

from hangscope.analysis.job.launch import Launch


def common_to_all(pairs: Collection[Collection[int]]) -> frozenset[int]:
    """The ranks that are part of every pair: one where the pairs differ, or else both. Where no
    rank is, all that are part of any."""
    sets = [frozenset(pair) for pair in pairs]
    return frozenset.intersection(*sets) or frozenset.union(*sets)


def circle_in(launch: Launch, awaits: Mapping[int, Iterable[int]]) -> frozenset[int]:
    """The members of a rooted collective that wait for each other's data. With one root they never
    do, unless a network has lost their messages."""
    if len(launch.by_host) > 1:
        return frozenset()
    graph = nx.DiGraph([(rank, other) for rank, ranks in awaits.items() for other in ranks])
    parts = nx.strongly_connected_components(graph)
    return frozenset(rank for part in parts if len(part) > 1 for rank in part)
