"""The fewest ranks whose behaviour explains some pairs that do not fit."""

from collections.abc import Collection, Iterable, Mapping

import networkx as nx

from hangscope.analysis.facts.deadlocks import TIE
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.wording import name_ranks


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


def blame_side_left_behind(
    fact: Fact, sides: list[frozenset[int]], awaits: list[frozenset[int]], finished: frozenset[int]
) -> None:
    """Settles a tie between rival collectives. A member that has finished has done its part in its
    own, so the side that still awaits it is in the other. `awaits` has an entry for each side."""
    left_behind = [at for at, awaited in enumerate(awaits) if awaited & finished]
    if TIE not in fact.evidence or not finished:
        return
    # Those that have finished took one side, so the tie is only in what could be read.
    fact.confidence = "medium"
    if len(sides) != 2 or len(left_behind) != 1 or not all(awaits):
        return
    (odd,) = left_behind
    reason = (
        f"the call of {name_ranks(sides[odd])} still needs {name_ranks(awaits[odd] & finished)}, "
        "which went on"
    )
    fact.evidence = [reason if line == TIE else line for line in fact.evidence]
    fact.culprits = sides[odd]
