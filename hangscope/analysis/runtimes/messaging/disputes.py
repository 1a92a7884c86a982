"""Members that are inside one collective together, and disagree on its counts, size or root."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.blame.routes import Routes
from hangscope.analysis.facts.deadlocks import blame_minority, common_to_all
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, name_ranks, ranks_are, size_text
from hangscope.analysis.runtimes.messaging.amounts import (
    Disagreement,
    calls_by_rank,
    disagreements,
    is_like_the_rest,
)
from hangscope.analysis.runtimes.messaging.collective_waits import CollectiveKey, CollectiveWaits
from hangscope.analysis.runtimes.messaging.started_waits import StartedWaits, circle_in
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of


def dispute_facts(
    analysis: WaitAnalysis, routes: Routes, blocking: CollectiveWaits, started: StartedWaits
) -> Iterator[Fact]:
    for key, waiters in blocking.waiters.items():
        # While a member is elsewhere, those inside may be in different rounds of the call.
        is_complete = not analysis.graph.targets(key.point)
        is_stuck = key.point in analysis.graph.deadlocked
        if not is_complete and not (is_stuck and _are_in_one_round(routes, waiters)):
            continue
        if not key.unread and (pairs := disagreements(waiters)):
            yield _count_fact(waiters, pairs)
        elif is_complete and (
            fact := _size_fact(key, waiters) or _root_fact(analysis, key, waiters)
        ):
            yield fact
    for one, circle in started.circular.items():
        states = [waiter.state for waiter in started.waiters[one]]
        yield _circle_fact(states, one.point.label, circle)


def _are_in_one_round(routes: Routes, waiters: list[Waiter]) -> bool:
    first, *others = (waiter.state.rank or 0 for waiter in waiters)
    if len({waiter.thread.site.path for waiter in waiters}) > 1:
        return False
    is_made_once = routes.is_in_a_loop(first) is False
    return is_made_once or all(routes.rounds_ahead(first, other) == 0 for other in others)


def _count_fact(waiters: list[Waiter], pairs: list[Disagreement]) -> Fact:
    lines = [
        f"rank {p.sender} sends {size_text(p.sent)} to rank {p.receiver}, "
        f"which expects {size_text(p.expected)}"
        for p in pairs[:MAX_LISTED]
    ]
    culprits = common_to_all([(pair.sender, pair.receiver) for pair in pairs])
    if len(pairs) == 1:
        # The odd one is the rank that treats the other unlike all the rest.
        calls, (sender, receiver, _, _) = calls_by_rank(waiters), pairs[0]
        sender_is_even = is_like_the_rest(calls[sender].sends, receiver, sender)
        receiver_is_even = is_like_the_rest(calls[receiver].receives, sender, receiver)
        if sender_is_even != receiver_is_even:
            culprits = frozenset([receiver if sender_is_even else sender])
    subjects = [state for waiter in waiters for state in waiter.states]
    values = {"differ_in": "count", "amounts": lines[0]}
    fact = Fact("collectives", subjects, culprits, lines, values, waiters=ranks_of(subjects))
    fact.confidence = "medium" if len(pairs) == len(culprits) == 1 else "high"
    return fact


def _size_fact(key: CollectiveKey, waiters: list[Waiter]) -> Fact | None:
    by_size: dict[int, frozenset[int]] = defaultdict(frozenset)
    for waiter in waiters:
        if waiter.thread.call and waiter.thread.call.size is not None:
            by_size[waiter.thread.call.size] |= waiter.ranks
    if len(by_size) < 2 or not meaning_of(key.name).same_size:
        return None
    evidence = [
        f"{ranks_are(ranks)} in {key.name} with {size_text(size)}"
        for size, ranks in list(by_size.items())[:MAX_LISTED]
    ]
    values = {"differ_in": "size", "calls": f"{key.name} with different sizes"}
    subjects = [state for waiter in waiters for state in waiter.states]
    fact = Fact("collectives", subjects, evidence=evidence, values=values, waiters=[key.point])
    return blame_minority(fact, list(by_size.values()))


def _root_fact(analysis: WaitAnalysis, key: CollectiveKey, waiters: list[Waiter]) -> Fact | None:
    """Return a fact if the roots were not read, and some members await each other's data."""
    if key.root is not None or not meaning_of(key.name).rooted:
        return None
    calls = calls_by_rank(waiters)
    circle = circle_in(analysis.launch, {rank: call.awaits or () for rank, call in calls.items()})
    if not circle or len({call.size for call in calls.values()}) > 1:
        return None
    fact = _circle_fact([state for waiter in waiters for state in waiter.states], key.name, circle)
    fact.waiters, fact.blame_is_certain = [key.point], True
    return fact


def _circle_fact(states: list[ProcessState], name: str, circle: frozenset[int]) -> Fact:
    evidence = [f"inside {name}, {name_ranks(circle)} wait for each other's data"]
    values = {"differ_in": "circle", "call": name}
    fact = Fact("collectives", states, circle, evidence, values, waiters=ranks_of(states))
    fact.confidence = "medium"
    return fact
