"""What every deadlock has: sides, of which the smaller is to blame."""

from collections.abc import Collection, Iterator, Sequence

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.states import ProcessState, grouped, ranks_of, where
from hangscope.analysis.job.wording import whereabouts
from hangscope.analysis.wait_analysis import WaitAnalysis


def deadlock_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    """For signatures that know a deadlock by the frames in it."""
    for core in analysis.cores:
        states = ranks_around(analysis, core)
        by_call = grouped(states, lambda state: state.lead.doing)
        if len(by_call) > 1:
            sides = [ranks_of(side) for side in by_call.values()]
            yield fact_of_sides(analysis, "deadlock", core, sides, whereabouts(states), {})


def ranks_around(analysis: WaitAnalysis, core: set[Vertex]) -> list[ProcessState]:
    """Those in a collective count as its side, even where nobody in the core waits for them."""
    collectives = [v for v in analysis.graph.points if v.kind == "collective" and v in core]
    beside = analysis.states_in(analysis.graph.direct_waiters(collectives) - core)
    return analysis.states_in(core) + where(beside, lambda state: not state.lead.meaning.leaving)


def fact_of_sides(
    analysis: WaitAnalysis,
    kind: str,
    core: set[Vertex],
    sides: Sequence[frozenset[int]],
    evidence: list[str],
    values: dict[str, str],
) -> Fact:
    """For a deadlock between sets of ranks that do different things."""
    fact = Fact(kind, analysis.states_in(core), evidence=evidence, values=values, waiters=core)
    blame_minority(fact, sides)
    fact.blame_is_certain = analysis.launch.size <= 2 or is_lone_side(fact.culprits, fact.subjects)
    return fact


def blame_minority(fact: Fact, sides: Sequence[frozenset[int]]) -> Fact:
    """Blames all but the largest side. In a tie for that it blames all, and says so."""
    largest, second, *_ = *sorted(map(len, sides), reverse=True), 0, 0
    fact.majority = largest - second
    is_tie = len(sides) > 1 and not fact.majority
    fact.culprits = frozenset().union(*(side for side in sides if is_tie or len(side) < largest))
    fact.tied = list(sides) if is_tie else []
    return fact


def common_to_all(pairs: Collection[Collection[int]]) -> frozenset[int]:
    """Return the ranks that are in every pair, or if there are none, those that are in any."""
    sets = [frozenset(pair) for pair in pairs]
    return frozenset.intersection(*sets) or frozenset.union(*sets)


def is_lone_side(ranks: frozenset[int], states: Sequence[ProcessState]) -> bool:
    """Whether one rank is in one call, and all the others in one other.

    It is then part of the deadlock and on its smaller side, whatever the calls' arguments are.
    """
    if len(ranks) != 1:
        return False
    own = {state.lead.doing for state in states if state.rank in ranks}
    others = grouped([s for s in states if s.rank not in ranks], lambda state: state.lead.doing)
    return len(others) == 1 and own != others.keys()
