"""Nothing is logically wrong, and still the job waits."""

from collections.abc import Iterator

from hangscope.analysis.facts.deadlocks import blame_minority
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, Waitpoint, is_point, ranks_in
from hangscope.analysis.job.differences import differences
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import (
    HELD,
    IDLING,
    IN_CALL,
    ProcessState,
    Status,
    ranks_of,
    where,
)
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    by_place,
    file_work_text,
    listed,
    name_ranks,
    syscall_text,
    whereabouts,
)
from hangscope.analysis.wait_analysis import WaitAnalysis

STEADY_BYTES = 64_000  # a second; an endless loop that keeps a diary writes less


def delay_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    yield from _late_ranks(analysis)
    waiting = analysis.launch.ranks_that_are(*IN_CALL)
    starting = analysis.launch.ranks_where(lambda state: state.lead.meaning.kind == "startup")
    is_starting = any(state.status in IN_CALL for state in starting)
    # Nothing outside the calls is awaited, and no deadlock explains it.
    is_unexplained = (
        waiting
        and not analysis.working
        and not analysis.graph.deadlocked
        and ranks_in(analysis.awaited) <= waiting
    )
    if is_starting or is_unexplained:
        states = analysis.states_in(waiting)
        yield from _unlike_ranks(analysis.launch, states, is_starting)
    if is_unexplained and not is_starting:
        yield from _all_matched(analysis, states)


def waiting_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    """For a site's own signatures: each group of ranks that stayed in one place."""
    still = (*HELD, *IDLING)
    ranks_at_rest = [state for state in analysis.launch.ranks.values() if state.status in still]
    for states in by_place(ranks_at_rest).values():
        ranks = ranks_of(states)
        yield Fact(
            "waiting", states, ranks, whereabouts(states), waiters=ranks, blame_is_certain=True
        )


def moves_through_a_file(state: ProcessState) -> bool:
    """Whether it reads or writes so much that its work is evidently getting done."""
    moved = sum(file.advanced for file in state.model.files if file.fd > 2)
    return moved > STEADY_BYTES * state.node.window


def _late_ranks(analysis: WaitAnalysis) -> Iterator[Fact]:
    graph, launch = analysis.graph, analysis.launch
    outside = launch.ranks_that_are(Status.COMPUTING, *IDLING, Status.BLOCKED)
    late = frozenset(
        rank for rank in outside & analysis.awaited if _waits_for_no_rank(analysis, rank)
    )
    # A rank whose stack was not read may be waiting in the very call that it seems to hold up.
    states = where(analysis.states_in(late), lambda state: state.lead.site.native)
    late = ranks_of(states)
    if not late or all(map(moves_through_a_file, states)):
        return
    waiting = ranks_in(graph.reach(late, backwards=True)) - late
    # A master that waits for whichever worker is done first is doing its job.
    is_work = not late.isdisjoint(analysis.working)
    held_up = [rank for rank in waiting if not (is_work and _serves_anyone(analysis, rank))]
    if len(held_up) < max(1, len(analysis.working)):
        return
    if len(waiting) < len(late) and all(state.lead.thread.wakeups for state in states):
        return
    evidence = whereabouts(states) + whereabouts(analysis.states_in(waiting))
    if states[0].status == Status.BLOCKED:
        evidence.append(
            f"{states[0].name} waits in {syscall_text(launch, states[0], states[0].lead)}"
        )
    values = {"reason": "late-rank", "waiters": name_ranks(waiting)}
    values["doing"] = listed(_activity(launch, state) for state in states[: 4 * MAX_LISTED])
    direct = graph.direct_waiters(late)
    read = {vertex for vertex in direct if not graph.wait_of(vertex).unread}
    yield Fact("delay", states, late, evidence, values, waiters=read or direct)


def _waits_for_no_rank(analysis: WaitAnalysis, rank: int) -> bool:
    graph = analysis.graph
    return not graph.targets(rank) or ranks_in(graph.reach([rank])) == {rank}


def _serves_anyone(analysis: WaitAnalysis, rank: int) -> bool:
    wait = analysis.graph.wait_of(rank)
    return not wait.unread and any(is_point(target, "anyone") for target in wait.targets)


def _activity(launch: Launch, state: ProcessState) -> str:
    if work := file_work_text(state):
        return work
    if state.status == Status.BLOCKED:
        syscall = state.lead.syscall
        children = launch.children(state) if syscall and syscall.name.startswith("wait") else []
        names = listed(child.process.name for child in children)
        return f"waiting for its child {names}" if names else "blocked"
    call = state.lead.call
    if call and state.lead.status in IN_CALL and state.others:
        return "at work in another thread"
    return f"{state.status} inside {call.name}" if call else state.status.value


def _unlike_ranks(launch: Launch, waiting: list[ProcessState], is_starting: bool) -> Iterator[Fact]:
    found = [difference for difference in differences(launch) if difference.decisive or is_starting]
    if not found:
        return
    first = found[0]
    values = {"reason": "differences", "difference": first.what}
    values["differences"] = ", ".join(difference.what for difference in found)
    evidence = [difference.text() for difference in found[:MAX_LISTED]]
    fact = Fact("delay", evidence=evidence, values=values, waiters=ranks_of(waiting))
    # A rank of which it was not read could tip the count.
    if sum(map(len, first.sides.values())) == len(launch.ranks):
        blame_minority(fact, list(first.sides.values()))
    fact.subjects = launch.states_of(fact.culprits) or waiting
    fact.confidence, fact.blame_is_certain = "medium" if first.decisive else "low", True
    yield fact


def _all_matched(analysis: WaitAnalysis, waiting: list[ProcessState]) -> Iterator[Fact]:
    """Only of calls that were read in full: what was not read is not known to match."""
    graph = analysis.graph
    ends = [state for state in waiting if _has_its_partners(analysis, state.vertex)]
    involved = graph.reach(ranks_of(ends))
    if not ends or any(wait.unread for wait in graph.waits_of(involved)):
        return
    if not all(state.lead.meaning.kind not in ("local", "other", "team") for state in ends):
        return
    evidence = [*whereabouts(ends), "each of these calls has its partner, and no data moved"]
    if ends[0].lead.syscall:
        evidence.append(f"{ends[0].name}: {syscall_text(analysis.launch, ends[0], ends[0].lead)}")
    yield Fact("delay", ends, evidence=evidence, values={"reason": "none"}, confidence="medium")


def _has_its_partners(analysis: WaitAnalysis, rank: Vertex) -> bool:
    graph = analysis.graph
    return all(isinstance(t, Waitpoint) and not graph.targets(t) for t in graph.targets(rank))
