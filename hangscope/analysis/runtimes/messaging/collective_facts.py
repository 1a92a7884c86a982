"""Ranks that have parted ways at a collective."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from hangscope.analysis.facts.deadlocks import blame_minority, fact_of_sides, is_lone_side
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    Whereabouts,
    at,
    listed,
    ranks_are,
    short_set,
    size_text,
)
from hangscope.analysis.runtimes.messaging.collective_waits import Collective, CollectiveWaits
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.ranksets import unfold

Sides = dict[Collective, frozenset[int]]  # the ranks of a deadlock's core in each collective


def collective_facts(
    analysis: WaitAnalysis, collectives: CollectiveWaits, core: set[Vertex]
) -> Iterator[Fact]:
    """For a deadlock whose ranks are in two or more collectives."""
    inside = {key: ws for key, ws in collectives.waiters.items() if key.point in core}
    sides = {key: ranks for key, ws in inside.items() if (ranks := _ranks_within(ws, core))}
    sides = dict(sorted(sides.items(), key=lambda side: len(side[1])))
    staying = {key: ranks for key, ranks in sides.items() if not meaning_of(key.name).leaving}
    if len(sides) < 2 or not staying:
        return
    evidence = [_describe(analysis.launch, key, sides) for key in list(sides)[: 2 * MAX_LISTED]]
    yield from _lone_roots(analysis, core, staying, evidence)

    difference = _difference(staying)
    compared = staying if difference else sides
    if not difference and len(sides) == len(staying):
        return
    smallest = analysis.launch.ranks[min(next(iter(staying.values())))].lead
    leavers = frozenset().union(*(sides[key] for key in sides if key not in staying))
    values = {
        "differ_in": difference or "shutdown",
        "call": smallest.doing,
        "location": place(smallest.site.location),
        "calls": listed(map(_call_text, compared), " and "),
        "leavers": ranks_are(leavers),
    }
    yield fact_of_sides(analysis, "collectives", core, list(compared.values()), evidence, values)


def size_facts(analysis: WaitAnalysis, collectives: CollectiveWaits) -> Iterator[Fact]:
    """All are in one collective, but disagree on how much it carries."""
    for key, waiters in collectives.waiters.items():
        if not meaning_of(key.name).same_size or analysis.graph.targets(key.point):
            continue
        by_size: dict[int, frozenset[int]] = defaultdict(frozenset)
        for waiter in waiters:
            if waiter.thread.call and waiter.thread.call.size is not None:
                by_size[waiter.thread.call.size] |= waiter.ranks
        if len(by_size) < 2:
            continue
        evidence = [
            f"{ranks_are(ranks)} in {key.name} with {size_text(size)}"
            for size, ranks in list(by_size.items())[:MAX_LISTED]
        ]
        values = {"differ_in": "size", "calls": f"{key.name} with different sizes"}
        subjects = [state for waiter in waiters for state in waiter.states]
        fact = Fact("collectives", subjects, evidence=evidence, values=values, waiters=[key.point])
        yield blame_minority(fact, list(by_size.values()))


def _ranks_within(waiters: Iterable[Waiter], core: set[Vertex]) -> frozenset[int]:
    return ranks_of(state for waiter in waiters for state in waiter.states if state.rank in core)


def _difference(collectives: Iterable[Collective]) -> str | None:
    """The first thing on which they are known to differ. What was not read differs from nothing."""
    names, members, contexts, roots = (set(f) - {None} for f in zip(*collectives, strict=True))
    if len(names) > 1:
        return "call"
    if len(members) > 1 or len(contexts) > 1:
        return "communicator"
    return "root" if len(roots) > 1 else None


def _call_text(key: Collective) -> str:
    return key.name if key.root is None else f"{key.name} (root {key.root})"


def _describe(launch: Launch, key: Collective, sides: Sides) -> str:
    lead = launch.ranks[min(sides[key])].lead
    on = f" on {lead.group.name}" if lead.group.name else ""
    has_namesake = sum(other.name == key.name for other in sides) > 1
    if key.members and not on and (has_namesake or unfold(key.members) != launch.everyone):
        number = "" if key.context is None else f" {key.context}"
        on = f" on communicator{number} of ranks {short_set(unfold(key.members))}"
    line = f"{ranks_are(sides[key])} in {_call_text(key)}{on}{at(lead)}"
    return line if has_namesake else Whereabouts(line)


def _lone_roots(
    analysis: WaitAnalysis, core: set[Vertex], staying: Sides, evidence: list[str]
) -> Iterator[Fact]:
    for key, ranks in staying.items():
        has_namesake = sum(other.name == key.name for other in staying) > 1
        is_root = len(ranks) == 1 and key.root in (*ranks, None)
        if not is_root or not meaning_of(key.name).gathers or has_namesake:
            continue
        subjects = analysis.states_in(core)
        fact = Fact("collectives", subjects, ranks, list(evidence), {"alone": "root"}, waiters=core)
        fact.blame_is_certain = is_lone_side(ranks, subjects)
        if key.root is None:
            fact.evidence.append("inferred: it is the root, since only a root waits for the others")
            fact.confidence = "medium"
        fact.evidence += _placement(analysis.launch)
        yield fact


def _placement(launch: Launch) -> list[str]:
    """An uneven or partial placement of ranks has been known to decide such a hang."""
    counts = Counter(state.node.host for state in launch.ranks.values())
    if launch.departed:
        return []
    if len(set(counts.values())) > 1:
        return [f"ranks are placed unevenly: {listed(f'{n} on {h}' for h, n in counts.items())}"]
    partial = [
        f"{counts[node.host]} of {node.machine.cpus} CPUs on {node.host}"
        for node in launch.capture.nodes
        if node.machine and 0 < counts[node.host] < node.machine.cpus
    ]
    if partial and launch.capture.job.exclusive is False:
        return [f"nodes are only partly reserved, with ranks on {listed(partial)}"]
    return []
