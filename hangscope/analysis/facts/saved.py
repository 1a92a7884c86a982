"""Facts that only a dead job's files show: crashes, and stacks of which little is known."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from hangscope.analysis.diagnosis import Confidence
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.reported import Reports, reported_facts
from hangscope.analysis.graph.waits import ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import HELD, IN_CALL, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    at,
    doing_at,
    listed,
    name_ranks,
    syscall_text,
    whereabouts,
)
from hangscope.analysis.wait_analysis import WaitAnalysis

MANY = 1000  # what "all the other ranks" counts for
MAX_PLACES = 200
Side = list[ProcessState]


def saved_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch = analysis.launch
    if not launch.capture.is_saved:
        return
    reports = Reports(launch)
    yield from _crashes(launch, reports)
    yield from (reported := list(reported_facts(reports)))
    if not reports.is_folded and not any(fact.culprits for fact in reported):
        yield from _ranks_behind(analysis)
    unnumbered = [state for state in launch.others if state.process.role == "other"]
    yield from _stopped(launch)
    yield from _in_handlers(unnumbered)
    for state in unnumbered[:MAX_LISTED]:
        yield Fact("waiting", [state], evidence=[_description(launch, [state])])
    placed = [s for s in (*launch.ranks.values(), *unnumbered) if s.lead.site.names]
    for side in _sides(placed, lambda state: state.lead.site.names)[:MAX_PLACES]:
        yield Fact("stack", side, ranks_of(side), [_description(launch, side)])
    # A rank that raised is no longer where its traceback shows it.
    placed = [state for state in placed if not state.model.fatal_error]
    if any(state.rank is None for state in placed):
        yield from _unmatched_calls(launch, placed)
    yield from _odd_place(launch, placed)


def _crashes(launch: Launch, reports: Reports) -> Iterator[Fact]:
    crashed = launch.processes_where(lambda state: state.model.fatal_error)
    if not crashed:
        return
    errors = [state.process.fatal_error or "" for state in crashed]
    evidence = [
        f"{s.name} died{at(s.lead)} of {s.process.fatal_error}" for s in crashed[:MAX_LISTED]
    ]
    kinds = {
        (s.lead.site.location, e.partition(":")[0]) for s, e in zip(crashed, errors, strict=True)
    }
    values = {
        "state": "crashed",
        "error": errors[0],
        "location": place(crashed[0].lead.site.location),
    }
    if len(set(errors)) > 1:
        values["error"] = errors[0].partition(":")[0]
    values["traced"] = "yes" if any(state.lead.site.names for state in crashed) else "no"
    if len(kinds) > 1:
        values["traced"] = "several"
    culprits, silent = ranks_of(crashed), reports.silent_ranks()
    if not culprits and len(silent) == len(crashed):
        culprits = silent
        evidence.append(f"inferred: that is {name_ranks(silent)}, as all others report a wait")
    elif not culprits:
        values["culprits"] = _names(crashed)
    yield Fact("process", crashed, culprits, evidence, values, victims=reports.waiters or None)


def _stopped(launch: Launch) -> Iterator[Fact]:
    if stopped := launch.processes_where(lambda state: state.model.stopped_by):
        evidence = [f"{s.name} was stopped by {s.process.stopped_by}" for s in stopped[:MAX_LISTED]]
        values = {"state": "stopped", "who": _names(stopped), "pids": _names(stopped)}
        values["signal"] = stopped[0].process.stopped_by or ""
        yield Fact("process", stopped, ranks_of(stopped), evidence, values)


def _in_handlers(unnumbered: Side) -> Iterator[Fact]:
    """One stack is enough to show a signal handler that is blocked, whichever rank it is of."""
    held = [
        s for s in unnumbered if s.lead.site.interrupted and s.status in (*HELD, Status.SLEEPING)
    ]
    if held:
        first = held[0]
        interrupted = place(first.lead.site.interrupted)
        evidence = [
            f"{first.name} took a signal at {interrupted}; its handler is {doing_at(first.lead)}"
        ]
        values = {"state": "in-handler", "interrupted": interrupted, "culprits": _names(held)}
        yield Fact("process", held, frozenset(), evidence, values)


def _ranks_behind(analysis: WaitAnalysis) -> Iterator[Fact]:
    """Find the ranks that the recorders show to be behind."""
    # Recorders show which ranks never issued what the rest wait in, but not where they were.
    launch = analysis.launch
    awaited = ranks_in(analysis.awaited) - analysis.held
    behind = [s for s in launch.states_of(awaited) if s.process.torch and not s.lead.site.names]
    # Where many left no dump, the files are likelier to be incomplete.
    is_few = 2 * len(awaited) <= len(analysis.held)
    culprits = ranks_of(behind) or (awaited & launch.unseen if is_few else frozenset())
    waiting = launch.states_of(analysis.held & analysis.graph.reach(culprits, backwards=True))
    if waiting and all(state.process.torch for state in waiting):
        told = "no record of that call" if behind else "no record at all"
        evidence = [*whereabouts(waiting), f"{name_ranks(culprits)}: {told}"]
        values = {"reason": "behind", "waiters": name_ranks(ranks_of(waiting))}
        values["doing"] = waiting[0].lead.doing
        confidence: Confidence = "medium" if behind else "low"
        yield Fact("delay", behind, culprits, evidence, values, confidence=confidence)


def _unmatched_calls(launch: Launch, states: Side) -> Iterator[Fact]:
    """Find the stacks with no rank that are in calls which cannot match."""
    # Without ranks there is no wait graph, and only the names of the calls can be compared.
    sides = _sides([state for state in states if state.status in IN_CALL], lambda s: s.lead.doing)
    evidence = [_description(launch, side) for side in sides[: 2 * MAX_LISTED]]
    starting = [side for side in sides if side[0].lead.meaning.kind == "startup"]
    collecting = [side for side in sides if side[0].lead.meaning.kind == "collective"]
    staying = [side for side in collecting if not side[0].lead.meaning.leaving]
    messaging = [side for side in sides if not side[0].lead.meaning.is_collective]

    def fact(kind: str, odd: Side, **values: str) -> Fact:
        is_minority = len(sides) > 1 and _weight(odd) < _weight(sides[-1])
        culprits = ranks_of(odd) if is_minority else frozenset()
        values |= {"call": odd[0].lead.doing, "location": place(odd[0].lead.site.location)}
        values["culprits"] = _names(odd[:1])
        return Fact(kind, odd, culprits, list(evidence), values, confidence="low")

    if starting:
        stage = "library" if starting[0][0].lead.thread.call else "rendezvous"
        yield fact("startup", starting[0], stage=stage, ranks=_names(starting[0]), absent="others")
    elif len(collecting) > 1 and _weight(staying[0]) == 1 and staying[0][0].lead.meaning.gathers:
        yield fact("collectives", staying[0], alone="root")
    elif len(staying) > 1:
        calls = listed((side[0].lead.doing for side in staying), " and ")
        yield fact("collectives", staying[0], differ_in="call", calls=calls)
    elif staying and len(collecting) > 1:
        leavers = next(side for side in collecting if side is not staying[0])
        verb = "is" if _weight(leavers) == 1 else "are"
        leaving = fact("collectives", staying[0], differ_in="shutdown")
        leaving.values["leavers"] = f"{_names(leavers)} {verb}"
        yield leaving
    elif messaging and collecting:
        values = {"waiters": _names(messaging[0]), "peers": _names(collecting[-1])}
        other_call = collecting[-1][0].lead.doing
        yield fact("messages", messaging[0], pattern="unanswered", other_call=other_call, **values)
    elif len(messaging) == 1 and len(messaging[0]) == len(states) > 1:
        kind = messaging[0][0].lead.meaning.kind
        cycle = fact("messages", states, pattern="cycle", size="an unknown size")
        cycle.values |= {"calls": kind if kind in ("send", "recv") else "wait"}
        cycle.values["culprits"] = f"perhaps {_names(states)}"
        yield cycle


def _odd_place(launch: Launch, states: Side) -> Iterator[Fact]:
    """Find the few processes that are in no call, and at another place than all the rest."""
    sides = _sides(states, lambda state: state.lead.site.location)
    if len(sides) < 2:
        return
    *few, most = sides
    if _weight(few[-1]) == _weight(most) and most[0].status not in IN_CALL:
        *few, most = sorted(sides, key=lambda side: side[0].status in IN_CALL)
    odd = [state for side in few for state in side if state.status not in IN_CALL]
    is_waited_for = most[0].status in IN_CALL and len(odd) <= _weight(most)
    if odd and (is_waited_for or 2 * len(odd) <= _weight(most)):
        evidence = [_description(launch, side) for side in (*few[:MAX_LISTED], most)]
        values = {"reason": "odd-place", "waiters": _names(most), "culprits": _names(odd)}
        values["doing"] = place(most[0].lead.site.location)
        yield Fact("delay", odd, ranks_of(odd), evidence, values, confidence="low")


def _sides(states: Side, key: Callable[[ProcessState], Hashable]) -> list[Side]:
    """Group the processes by a key, and put the smallest group first."""
    sides = defaultdict(list)
    for state in states:
        sides[key(state)].append(state)
    return sorted(sides.values(), key=_weight)


def _weight(side: Side) -> int:
    return sum(MANY if s.process.stands_for_many else s.process.stands_for or 1 for s in side)


def _names(states: Side) -> str:
    ranks = ranks_of(states)
    unnumbered = (state.name for state in states if state.rank is None)
    return listed([name_ranks(ranks), *unnumbered] if ranks else unnumbered, most=2)


def _description(launch: Launch, side: Side) -> str:
    first = side[0]
    if first.status == Status.BLOCKED and not first.lead.site.names:
        return f"{_names(side)}: in {syscall_text(launch, first, first.lead)}"
    is_known = first.lead.call or first.lead.syscall or first.status == Status.COMPUTING
    return f"{_names(side)}: {doing_at(first.lead) if is_known else at(first.lead).strip()}"
