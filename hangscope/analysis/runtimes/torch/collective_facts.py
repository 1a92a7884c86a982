"""Members of a group whose histories differ, and groups that are entered in a cycle."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.blame import needs
from hangscope.analysis.blame.culprits import fact_of, smallest_repair
from hangscope.analysis.blame.needs import Deadlock, Ranks
from hangscope.analysis.blame.routes import Routes
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, ranks_in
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
from hangscope.model.frames.user_code import is_standard_script


def collective_facts(analysis: WaitAnalysis, waits: CollectiveWaits) -> Iterator[Fact]:
    disputed: dict[tuple[Communicator, int], list[Collective]] = defaultdict(list)
    explained: set[Vertex] = set()
    routes, facts = Routes(analysis.launch), []
    for collective in waits.waiters:
        if waits.dissenters(collective):
            disputed[collective.group, collective.sequence].append(collective)
        elif analysis.graph.wait_of(collective.point).endless:
            facts.append(_shutdown_fact(analysis, waits, routes, collective))
        else:
            continue
        explained.add(collective.point)
    facts += [_mismatch_fact(analysis, waits, routes, rivals) for rivals in disputed.values()]
    points = {collective.point for collective in waits.waiters}
    for core in analysis.cores:
        if not points.isdisjoint(core) and explained.isdisjoint(core) and ranks_in(core):
            facts.append(_cycle_fact(analysis, waits, routes, core))
    return filter(None, facts)


def _mismatch_fact(
    analysis: WaitAnalysis, waits: CollectiveWaits, routes: Routes, collectives: list[Collective]
) -> Fact | None:
    """Return the fact of members that have issued different calls under one number."""
    group, sequence, _ = collectives[0]
    attendance = waits.histories.attendance(group, sequence)
    forms = list(attendance.issued)
    found = {ours.form.difference(theirs) for ours in collectives for theirs in forms}
    detail = next(what for what in ("call", "size", "root") if what in found)
    by_text: dict[str, dict[int, IssuedCall]] = defaultdict(dict)
    for form, calls in attendance.issued.items():
        if _has_detail(form, detail):
            by_text[form_text(form, detail)].update(calls)
    sides = sorted(by_text.items(), key=lambda side: (len(side[1]), min(side[1])))

    evidence = [f"they first differ at collective {sequence} of {group_text(group)}"]
    for text, calls in sides[:MAX_LISTED]:
        line = _line_of(analysis, calls)
        evidence.append(f"{name_ranks(calls)} issued {text}" + (f" at {line}" if line else ""))
    if attendance.absent:
        evidence.append(f"{ranks_have(attendance.absent)} not got as far")
    evidence += _first_difference(
        analysis, waits.histories, group, sequence, frozenset(sides[0][1])
    )
    issuers = frozenset(rank for _, calls in sides for rank in calls)
    deadlock = Deadlock(analysis, set(issuers), routes)
    for text, calls in sides:
        need = _need(analysis, frozenset(calls), collectives[0], text)
        need.past = issuers - need.inside
        deadlock.collectives.append(need)
    fact = _blamed(deadlock, evidence)
    if not fact:
        return None
    fact.values |= {"differ_in": detail, "calls": listed((text for text, _ in sides), " and ")}
    fact.values["location"] = _line_of(analysis, sides[0][1])
    fact.waiters = [v for c in collectives for waiter in waits.waiters[c] for v in waiter.vertices]
    # Those that are still to come could yet outnumber the larger side.
    if fact.majority and fact.majority <= len(attendance.absent | attendance.unknown):
        fact.confidence = "medium"
    _add_race(analysis, fact, sides[0][1], sides[-1][1])
    return fact


def _need(
    analysis: WaitAnalysis, inside: Ranks, collective: Collective, name: str
) -> needs.Collective:
    lead, (group, sequence, _) = analysis.launch.ranks[min(inside)].lead, collective
    return needs.Collective(inside=inside, thread=lead, group=group, sequence=sequence, name=name)


def _blamed(deadlock: Deadlock, evidence: list[str]) -> Fact | None:
    """Return the fact of the smallest repair. The caller knows best how the calls differ."""
    choice = smallest_repair(deadlock)
    if not choice:
        return None
    fact = fact_of(deadlock, choice, evidence)
    fact.blame_is_certain = False
    # The program's own call may have another name than the recorder's, as with DDP.
    first = deadlock.analysis.launch.ranks[min(fact.culprits)].lead
    fact.values["call"] = first.doing
    return fact


def _add_race(
    analysis: WaitAnalysis, fact: Fact, odd: dict[int, IssuedCall], usual: dict[int, IssuedCall]
) -> None:
    """Say so if the two calls of one number were issued by different threads."""
    entries = [
        _thread_of(analysis.launch.ranks[min(side)], side[min(side)]) for side in (odd, usual)
    ]
    states = [analysis.launch.ranks[min(side)] for side in (odd, usual)]
    is_delegated = "main" in entries and any(map(_awaits_its_thread, states))
    if all(entries) and entries[0] != entries[1] and not is_delegated:
        fact.values |= {"race": "group", "threads": " and ".join(entries)}
        fact.evidence.append(
            f"on {name_ranks(odd)} it came from the thread of {entries[0]}, "
            f"and on {name_ranks(usual)} from that of {entries[1]}"
        )


def _awaits_its_thread(state: ProcessState) -> bool:
    """Return whether the main thread waits for the one that communicates, and so races nobody."""
    main = (thread for thread in state.others if thread.thread.tid == state.model.pid)
    return any(thread.doing in ("Future.result", "futures.wait") for thread in main)


def _thread_of(state: ProcessState, call: IssuedCall) -> str:
    """Return `main`, or the function of the Python thread that issued a call. Empty if unknown."""
    stack = () if call.stack is None else state.node.stacks[call.stack]
    if not stack or stack[-1].function not in ("<module>", "_bootstrap", "_run_module_as_main"):
        return ""  # as for autograd's threads, which act for the main one
    if not (stack[-1].file or "").endswith("threading.py"):
        return "main"
    own = (frame.function for frame in reversed(stack) if not is_standard_script(frame))
    return next(own, None) or ""


def _has_detail(form: Form, detail: str) -> bool:
    return {"call": form.name, "size": form.elements, "root": form.root}[detail] is not None


def _line_of(analysis: WaitAnalysis, calls: dict[int, IssuedCall]) -> str:
    rank = min(calls)
    return place(issuing_line(analysis.launch.ranks[rank], calls[rank]))


def _first_difference(
    analysis: WaitAnalysis,
    histories: Histories,
    group: Communicator,
    sequence: int,
    odd: frozenset[int],
) -> list[str]:
    """Return a line of evidence on where the ranks' lines first differ.

    Collectives that look alike are matched, so a rank can be out of step long before a hang.
    """
    lines_of_evidence: list[str] = []
    for earlier in range(sequence - 1, max(0, sequence - KEPT_CALLS), -1):
        calls = dict(histories.calls(group, earlier))
        ours = {rank: call for rank, call in calls.items() if rank in odd}
        theirs = {rank: call for rank, call in calls.items() if rank not in odd}
        lines = [_line_of(analysis, side) for side in (ours, theirs) if side]
        if len(set(lines)) < 2 or not all(lines):
            break
        lines_of_evidence = [
            f"their lines differ from collective {earlier} on: {lines[0]} on "
            f"{name_ranks(ours)}, and {lines[1]} on rank {min(theirs)}"
        ]
    return lines_of_evidence


def _shutdown_fact(
    analysis: WaitAnalysis, waits: CollectiveWaits, routes: Routes, collective: Collective
) -> Fact | None:
    leavers = waits.leaving & ranks_in(analysis.graph.targets(collective.point))
    inside = [state for waiter in waits.waiters[collective] for state in waiter.states]
    need = _need(analysis, ranks_of(inside), collective, collective.form.name)
    need.past = leavers
    evidence = [_describe(inside, collective), *whereabouts(analysis.launch.states_of(leavers))]
    fact = _blamed(Deadlock(analysis, set(need.inside | leavers), routes, [need]), evidence)
    if fact:
        fact.values["call"], fact.waiters = collective.form.name, need.inside
    return fact


def _cycle_fact(
    analysis: WaitAnalysis, waits: CollectiveWaits, routes: Routes, core: set[Vertex]
) -> Fact | None:
    """Return the fact of ranks that are each awaited in another group than the one they are in."""
    by_collective: dict[Collective, list[ProcessState]] = defaultdict(list)
    elsewhere: list[ProcessState] = []
    # Those in a collective count as its side, even where nobody in the core waits for them.
    inside = [w.ranks for c, waiters in waits.waiters.items() if c.point in core for w in waiters]
    ranks = ranks_in(core).union(*inside)
    for state in analysis.launch.states_of(ranks):
        # Of several collectives that a rank has outstanding, the oldest is where it stands.
        oldest = next((c for c in waits.awaited_by(state) if c.point in core), None)
        (by_collective[oldest] if oldest else elsewhere).append(state)
    deadlock, evidence = Deadlock(analysis, core, routes), []
    for collective, states in sorted(by_collective.items(), key=lambda side: len(side[1])):
        need = _need(analysis, ranks_of(states), collective, collective.form.name)
        absent = waits.histories.attendance(collective.group, collective.sequence).absent
        need.unknown = (
            ranks_in(analysis.graph.targets(collective.point)) | absent
        ) & ranks - need.inside
        deadlock.collectives.append(need)
        evidence.append(f"{_describe(states, collective)}, waiting for {name_ranks(need.unknown)}")
    fact = _blamed(deadlock, evidence[: 2 * MAX_LISTED] + whereabouts(elsewhere))
    if fact and not fact.values.get("guard"):
        groups = sorted({group_text(collective.group) for collective in by_collective})
        fact.values |= {"differ_in": "order", "calls": listed(groups, " and ")}
        fact.values |= {"alone": "" if fact.tied else "side", "location": ""}
    return fact


def _describe(states: list[ProcessState], collective: Collective) -> str:
    where = f"collective {collective.sequence} of {group_text(collective.group)}"
    lead = states[0].lead
    line = f" at {place(lead.queued_at)}" if lead.queued_at else at(lead)
    return f"{ranks_are(ranks_of(states))} in {collective.form.name}{line}, {where}"
