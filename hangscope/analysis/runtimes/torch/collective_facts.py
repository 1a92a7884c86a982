"""Members of a group whose histories differ, and groups that are entered in a cycle."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import networkx as nx

from hangscope.analysis.facts.deadlocks import TIE, blame_minority
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, is_point, ranks_in
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    at,
    listed,
    name_ranks,
    ranks_are,
    whereabouts,
)
from hangscope.analysis.runtimes.torch.collective_waits import Collective, CollectiveWaits
from hangscope.analysis.runtimes.torch.histories import Form, Histories, issuing_line
from hangscope.analysis.runtimes.torch.wording import form_text, group_text, ranks_have
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.capture import Communicator, IssuedCall
from hangscope.model.flight_recorder import KEPT_CALLS
from hangscope.model.frames.device_calls import is_device_call

MAX_SIDES = 64  # a cycle of more is blamed as a whole


def collective_facts(analysis: WaitAnalysis, waits: CollectiveWaits) -> Iterator[Fact]:
    disputed: dict[tuple[Communicator, int], list[Collective]] = defaultdict(list)
    explained: set[Vertex] = set()
    for collective in waits.waiters:
        if waits.dissenters(collective):
            disputed[collective.group, collective.sequence].append(collective)
        elif analysis.graph.wait_of(collective.point).endless:
            yield _shutdown_fact(analysis, waits, collective)
        else:
            continue
        explained.add(collective.point)
    for collectives in disputed.values():
        yield _mismatch_fact(analysis, waits, collectives)
    points = {collective.point: collective for collective in waits.waiters}
    for core in analysis.cores:
        inside = [points[vertex] for vertex in core if vertex in points]
        if inside and explained.isdisjoint(core) and ranks_in(core):
            yield _cycle_fact(analysis, waits, core, inside)


def matched_facts(analysis: WaitAnalysis, waits: CollectiveWaits) -> Iterator[Fact]:
    """For ranks that wait for their GPUs, whose calls alone would not show a collective."""
    if analysis.working or analysis.graph.deadlocked:
        return
    for collective, waiters in waits.waiters.items():
        wait = analysis.graph.wait_of(collective.point)
        states = [state for waiter in waiters for state in waiter.states]
        if not wait.targets and not wait.unread and is_device_call(states[0].lead.doing):
            evidence = [
                _describe(states, collective),
                "every member has issued it, though a GPU may be stuck in a kernel before it",
            ]
            yield Fact("delay", states, frozenset(), evidence, {"reason": "none"}, confidence="low")


def _mismatch_fact(
    analysis: WaitAnalysis, waits: CollectiveWaits, collectives: list[Collective]
) -> Fact:
    group, sequence, _ = collectives[0]
    attendance = waits.histories.attendance(group, sequence)
    forms = list(attendance.issued)
    found = {ours.form.difference(theirs) for ours in collectives for theirs in forms}
    detail = next(what for what in ("call", "size", "root") if what in found)
    by_text: dict[str, dict[int, IssuedCall]] = defaultdict(dict)
    for form, calls in attendance.issued.items():
        if _tells(form, detail):
            by_text[form_text(form, detail)].update(calls)
    sides = sorted(by_text.items(), key=lambda side: (len(side[1]), min(side[1])))

    evidence = [f"they first differ at collective {sequence} of {group_text(group)}"]
    for text, calls in sides[:MAX_LISTED]:
        line = _line_of(analysis, calls)
        evidence.append(f"{name_ranks(calls)} issued {text}" + (f" at {line}" if line else ""))
    if attendance.absent:
        evidence.append(f"{ranks_have(attendance.absent)} not got as far")
    evidence += _parting(analysis, waits.histories, group, sequence, frozenset(sides[0][1]))
    values = {"differ_in": detail, "calls": listed((text for text, _ in sides), " and ")}
    values["location"] = _line_of(analysis, sides[0][1])
    issuers = analysis.launch.states_of(rank for _, calls in sides for rank in calls)
    vertices = [v for c in collectives for waiter in waits.waiters[c] for v in waiter.vertices]
    fact = Fact("collectives", issuers, evidence=evidence, values=values, waiters=vertices)
    blame_minority(fact, [frozenset(calls) for _, calls in sides])
    # Those that are still to come could yet outnumber the larger side.
    undecided = len(attendance.absent | attendance.unknown)
    if fact.majority and fact.majority <= undecided:
        fact.confidence = "medium"
    return fact


def _tells(form: Form, detail: str) -> bool:
    return {"call": form.name, "size": form.elements, "root": form.root}[detail] is not None


def _line_of(analysis: WaitAnalysis, calls: dict[int, IssuedCall]) -> str:
    rank = min(calls)
    return place(issuing_line(analysis.launch.ranks[rank], calls[rank]))


def _parting(
    analysis: WaitAnalysis,
    histories: Histories,
    group: Communicator,
    sequence: int,
    odd: frozenset[int],
) -> list[str]:
    """Collectives that look alike are matched, so a rank can be out of step long before a hang."""
    parting: list[str] = []
    for earlier in range(sequence - 1, max(0, sequence - KEPT_CALLS), -1):
        calls = dict(histories.calls(group, earlier))
        ours = {rank: call for rank, call in calls.items() if rank in odd}
        theirs = {rank: call for rank, call in calls.items() if rank not in odd}
        lines = [_line_of(analysis, side) for side in (ours, theirs) if side]
        if len(set(lines)) < 2 or not all(lines):
            break
        parting = [
            f"their lines differ from collective {earlier} on: {lines[0]} on "
            f"{name_ranks(ours)}, and {lines[1]} on rank {min(theirs)}"
        ]
    return parting


def _shutdown_fact(analysis: WaitAnalysis, waits: CollectiveWaits, collective: Collective) -> Fact:
    leavers = waits.leaving & ranks_in(analysis.graph.targets(collective.point))
    inside = [state for waiter in waits.waiters[collective] for state in waiter.states]
    values = {
        "differ_in": "shutdown",
        "call": collective.form.name,
        "location": place(inside[0].lead.site.location),
        "leavers": ranks_are(leavers),
    }
    evidence = [_describe(inside, collective), *whereabouts(analysis.launch.states_of(leavers))]
    subjects = inside + analysis.launch.states_of(leavers)
    fact = Fact("collectives", subjects, frozenset(), evidence, values, waiters=ranks_of(inside))
    return blame_minority(fact, [ranks_of(inside), leavers])


def _cycle_fact(
    analysis: WaitAnalysis, waits: CollectiveWaits, core: set[Vertex], inside: list[Collective]
) -> Fact:
    graph, states = analysis.graph, analysis.states_in(core)
    by_wait: dict[Hashable, list[ProcessState]] = defaultdict(list)
    for state in states:
        by_wait[tuple(graph.targets(state.rank))].append(state)
    sides = sorted(by_wait.values(), key=len)
    evidence = []
    for side in sides[: 2 * MAX_LISTED]:
        collective = next((c for c in waits.awaited_by(side[0]) if c.point in core), None)
        if collective:
            absent = name_ranks(ranks_in(graph.targets(collective.point)) & core)
            evidence.append(f"{_describe(side, collective)}, waiting for {absent}")
        else:
            evidence += whereabouts(side)
    breakers = _smallest_breakers(analysis, core, [ranks_of(side) for side in sides])
    groups = sorted({group_text(collective.group) for collective in inside})
    values = {"differ_in": "order", "calls": listed(groups, " and ")}
    values["alone"] = "side" if len(breakers) == 1 else ""
    culprits = frozenset().union(*breakers)
    evidence += [TIE] if len(breakers) > 1 else []
    return Fact("collectives", states, culprits, evidence, values, waiters=core)


def _smallest_breakers(
    analysis: WaitAnalysis, core: set[Vertex], sides: list[frozenset[int]]
) -> list[frozenset[int]]:
    """The smallest sides without any one of which no cycle is left. If there is none, all."""
    if len(sides) > MAX_SIDES:
        return sides
    graph = analysis.graph
    between: nx.DiGraph[int] = nx.DiGraph()
    for index, side in enumerate(sides):
        targets = [target for target in graph.targets(min(side)) if target in core]
        # Of several collectives that a rank has outstanding, the oldest is where it stands.
        is_in_collective = all(is_point(target, "collective") for target in targets)
        direct = set(targets[:1] if is_in_collective else targets)
        awaited = direct.union(*(graph.targets(v) for v in direct if not isinstance(v, int)))
        between.add_edges_from((index, to) for to, other in enumerate(sides) if other & awaited)
    breakers = [
        side
        for index, side in enumerate(sides)
        if nx.is_directed_acyclic_graph(between.subgraph(set(between) - {index}))
    ]
    fewest = min(map(len, breakers), default=0)
    return [side for side in breakers if len(side) == fewest] or sides


def _describe(states: list[ProcessState], collective: Collective) -> str:
    where = f"collective {collective.sequence} of {group_text(collective.group)}"
    return f"{ranks_are(ranks_of(states))} in {collective.form.name}{at(states[0].lead)}, {where}"
