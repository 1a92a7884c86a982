"""Facts from the known messages in a dead job's log. A rank that raised because it waited is a
victim, and the culprit is the rank that the messages name or leave out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hangscope.analysis.diagnosis import Confidence
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, listed, name_ranks, whereabouts
from hangscope.model.capture import MAX_RANKS, Report

MAX_GROUP_SIZE = 1 << 17
NOBODY: frozenset[int] = frozenset()
_GAVE_UP = ("waited", "absent", "cut-off")
_WAITS = {
    "monitored_barrier": "monitored_barrier",
    "barrier": "a barrier",
    "reduction": "a collective",
}


class Reports:
    """The reports of one capture, and what follows from all of them together."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.all = launch, launch.capture.reports
        self.is_folded = bool(self.of("folded"))
        timed_out = ranks_of(state for state in launch.ranks.values() if state.model.timed_out)
        self.gave_up = timed_out | _speakers(self.of(*_GAVE_UP))
        still = [report for report in self.of("progress") if _is_waiting(report)]
        self.waiters = self.gave_up | _speakers([*still, *self.of("waiting")])

    def of(self, *events: str, operation: str | None = None) -> list[Report]:
        return [r for r in self.all if r.event in events and operation in (None, r.operation)]

    def silent_ranks(self) -> frozenset[int]:
        """Return the few ranks that report no wait, where all the others do."""
        if self.is_folded or not self.gave_up:
            return NOBODY
        groups = self._subgroups()
        gaps = frozenset().union(*(self._gaps_in(reports) for reports in groups.values()))
        if gaps - self.waiters or len(groups) == 1:
            return gaps - self.waiters
        silent = self.launch.everyone - self.waiters
        # Where many are silent, the text is likelier to be cut short.
        return silent if 2 * len(silent) <= len(self.waiters) else NOBODY

    def world_ranks(self, members: Iterable[int], reports: Iterable[Report]) -> frozenset[int]:
        """Translate ranks in a group, from the pairs of numbers that its other members logged."""
        pairs = {r.member: r.speaker for r in reports if None not in (r.member, r.speaker)}
        known = {m: rank for m, rank in pairs.items() if m is not None and rank is not None}
        if all(member == rank for member, rank in known.items()):
            return frozenset(members)
        ranks = [known.get(member, _extrapolated(member, known)) for member in members]
        return frozenset(r for r in ranks if r is not None) if None not in ranks else NOBODY

    def _subgroups(self) -> dict[int | None, list[Report]]:
        groups = defaultdict(list)
        for report in self.of("waited", "progress"):
            is_renumbered = None not in (report.member, report.speaker) and (
                report.member != report.speaker
            )
            if (report.group or is_renumbered) and report.member is not None:
                groups[report.group].append(report)
        return groups

    def _gaps_in(self, reports: list[Report]) -> frozenset[int]:
        """Return the world ranks of the few members of a group that logged nothing."""
        members = {report.member for report in reports if report.member is not None}
        size = max(max(members) + 1, *(report.size or 0 for report in reports))
        if 2 * (size - len(members)) > len(members) or not _speakers(reports):
            return NOBODY
        return self.world_ranks(set(range(size)) - members, reports)


def reported_facts(reports: Reports) -> Iterator[Fact]:
    named = [
        *_lost_ranks(reports),
        *_awaited_ranks(reports),
        *_disagreements(reports),
        *_incomplete_rendezvous(reports),
        *_ranks_that_issued_fewer(reports),
    ]
    yield from named
    has_crash = reports.launch.processes_where(lambda state: state.model.fatal_error)
    if not has_crash and not any(fact.culprits for fact in named):
        yield from _silence(reports)
    yield from _waits_with_no_rank(reports)


def _fact(
    reports: Reports,
    event: str,
    told: list[Report],
    culprits: frozenset[int],
    confidence: Confidence = "medium",
    **values: str,
) -> Fact:
    waiters = reports.waiters - culprits
    states = reports.launch.states_of(waiters)
    quotes = list(dict.fromkeys(f"log: {report.text}" for report in told if report.text))
    evidence = [*quotes[:MAX_LISTED], *whereabouts([s for s in states if s.lead.site.names])]
    values |= {"event": event, "framework": told[0].framework}
    values["waiters"] = name_ranks(waiters) if waiters else "the other ranks"
    values["ended"] = "yes" if reports.of(*_GAVE_UP, "lost") else "no"
    values["named"] = "yes" if culprits else "no"
    subjects = reports.launch.states_of(culprits)
    return Fact(
        "reported", subjects, culprits, evidence, values, confidence=confidence, victims=waiters
    )


def _lost_ranks(reports: Reports) -> Iterator[Fact]:
    # A rank's own error says more than another's report of its death.
    has_own_error = reports.launch.ranks_where(lambda state: state.model.fatal_error)
    if (lost := reports.of("lost")) and not has_own_error:
        ranks = frozenset(rank for report in lost if not report.group for rank in report.awaited)
        # When one process dies, those that it takes along are reported later.
        yield _fact(reports, "lost", lost, ranks - reports.gave_up or ranks)


def _awaited_ranks(reports: Reports) -> Iterator[Fact]:
    if told := reports.of("absent", "missing"):
        first = told[0]
        alike = [report for report in reports.all if report.operation == first.operation]
        ranks = reports.world_ranks({rank for r in alike for rank in r.awaited}, alike)
        counted = next((r for r in alike if r.count is not None and r.size), None)
        # Where nearly all are missing, the odd one is a rank that came, or each has its own call.
        if counted and counted.count is not None and counted.size:
            is_most = 2 * counted.count < counted.size
        else:
            is_most = len(ranks) > 1 and len(ranks) >= max(reports.launch.size - 1, max(ranks))
        fact = _fact(reports, "absent", told, NOBODY if is_most else ranks)
        fact.values["call"] = _WAITS.get(first.operation, "a collective")
        fact.evidence = [f"{first.framework} waited for {name_ranks(ranks)}"] * bool(ranks) + [
            line for line in fact.evidence if len(line) > len("log: 1234567")
        ]
        if counted:
            fact.evidence.insert(1, f"{counted.count} of {counted.size} came")
        yield fact
    for event in ("behind", "ahead"):
        if told := reports.of(event):
            ranks = frozenset(rank for r in told if not r.group for rank in r.awaited)
            yield _fact(reports, event, told, ranks, "low")
            break


def _disagreements(reports: Reports) -> Iterator[Fact]:
    # DDP compares zeros, or whatever is in memory, when its first collective never finished.
    is_unfinished = any(r.framework == "NCCL" for r in reports.of("waited", "cut-off"))
    told = [
        report
        for report in reports.of("differs")
        if report.operation != "parameters" or (report.count and not is_unfinished)
    ]
    sides: dict[str, set[int]] = defaultdict(set)
    has_one_call = len({report.operation for report in told}) == 1
    for report in told:
        if report.member is not None:
            sides[_what_it_has(report, has_one_call)].add(report.member)
    if len(sides) < 2:
        return
    *few, most = sorted(sides.values(), key=len)
    odd = reports.world_ranks(set().union(*few), told) if len(most) > len(few[-1]) else NOBODY
    event = "models" if told[0].operation == "parameters" else "calls"
    fact = _fact(reports, event, told, odd, calls=listed(sides, " and "))
    for what, members in list(sides.items())[:MAX_LISTED]:
        ranks = reports.world_ranks(members, told)
        who = name_ranks(ranks) if ranks else f"{name_ranks(members)} of the group"
        fact.evidence.insert(0, f"{who}: {what}")
    fact.evidence = [line for line in fact.evidence if not line.startswith("log: ")]
    yield fact


def _what_it_has(report: Report, has_one_call: bool) -> str:
    if report.operation == "parameters":
        return f"{report.count} parameters"
    number = "" if report.sequence is None else f" #{report.sequence}"
    tensor = f" of {report.dtype} [{report.shape}]" if has_one_call and report.shape else ""
    return f"{report.operation}{number}{tensor}"


def _incomplete_rendezvous(reports: Reports) -> Iterator[Fact]:
    told = reports.of("waited", "waiting", operation="rendezvous")
    last = next((r for r in reversed(told) if r.count is not None and r.size), None)
    if not last or last.count is None or not last.size:
        return
    came = _speakers(reports.of(*_GAVE_UP, "waiting")) | reports.waiters
    absent = frozenset(range(min(last.size, MAX_GROUP_SIZE))) - came
    is_known = len(absent) == last.size - last.count and not reports.is_folded
    event = "incomplete" if last.count <= last.size else "overfull"
    fact = _fact(reports, event, told, absent if is_known else NOBODY)
    fact.values["absent"] = name_ranks(absent) if is_known else f"{last.size - last.count} more"
    fact.evidence.insert(0, f"{last.count} of {last.size} ranks joined")
    if fact.culprits:
        fact.evidence.insert(
            1, f"{name_ranks(came)} reported a wait, and {name_ranks(absent)} did not"
        )
    for state in fact.subjects[:MAX_LISTED]:
        if state.model.fatal_error:
            fact.evidence.append(f"{state.name} died of {state.model.fatal_error}")
    if (last.sequence or 0) > 1:
        fact.advice = ["This barrier is that of a new_group: every rank must make each such call."]
    yield fact


def _ranks_that_issued_fewer(reports: Reports) -> Iterator[Fact]:
    """Find the ranks that issued fewer collectives than those that wait."""
    # The watchdog logs how far each rank got. One that is idle and behind holds up the rest.
    groups = defaultdict(list)
    for report in reports.of("progress", "waited"):
        if report.enqueued is not None or report.sequence is not None:
            groups[report.group or 0].append(report)
    for told in groups.values():
        waiting = [report for report in told if _is_waiting(report)]
        if not waiting:
            continue
        awaited = min(report.sequence or (report.completed or 0) + 1 for report in waiting)
        behind = [
            report
            for report in told
            if report.enqueued is not None and report.enqueued < max(awaited, 1)
            if report.speaker not in reports.waiters
        ]
        idle, busy = _speakers(behind), _speakers(waiting)
        if idle:
            is_few = len(idle) <= len(busy)
            fact = _fact(reports, "idle" if is_few else "alone", told, idle if is_few else busy)
            fact.confidence = "medium" if is_few else "low"
            fact.values["call"] = f"collective #{max(awaited, 1)}"
            fact.evidence = [
                f"{name_ranks(busy)}: issued {fact.values['call']}, which did not complete",
                f"{name_ranks(idle)}: never issued it",
                *whereabouts(reports.launch.states_of(_speakers(reports.of("waited")))),
            ]
            yield fact


def _silence(reports: Reports) -> Iterator[Fact]:
    """Find the ranks that are silent."""
    # Every rank that waits reports it, so a few that report nothing did not wait.
    if silent := reports.silent_ranks():
        told = reports.of("waited", "absent") or reports.of("cut-off")
        states = reports.launch.states_of(reports.waiters)
        waiters = name_ranks(reports.waiters)
        is_cut_off = bool(told) and told[0].event == "cut-off"
        how = "lost a connection" if is_cut_off else "timed out"
        evidence = [f"{waiters} {how}, and {name_ranks(silent)} did not", *whereabouts(states)]
        values = {"reason": "silent", "waiters": waiters}
        values["framework"] = "none" if is_cut_off or not told else told[0].framework
        yield Fact("delay", states, silent, evidence, values, victims=reports.waiters)


def _waits_with_no_rank(reports: Reports) -> Iterator[Fact]:
    for operation in ("threads", "workers", "barrier"):
        if told := reports.of("waited", "waiting", operation=operation):
            counted = next((r for r in told if r.count is not None and r.size), None)
            ended = [report for report in told if report.event == "waited"]
            fact = _fact(reports, operation, ended or told, NOBODY, "medium" if ended else "low")
            fact.values["absent"] = (
                f"Only {counted.count} of {counted.size}" if counted else "Not all"
            )
            yield fact
    # The timeouts of NCCL and gloo have signatures of their own.
    has_timeout = any(report.framework in ("NCCL", "gloo") for report in reports.of("waited"))
    if (told := reports.of("waited", "cut-off")) and not has_timeout:
        yield _fact(reports, "victims", told, NOBODY, "low")


def _is_waiting(report: Report) -> bool:
    if report.enqueued is None or report.completed is None:
        return report.event == "waited"
    return report.enqueued > report.completed


def _speakers(reports: Iterable[Report]) -> frozenset[int]:
    return frozenset(report.speaker for report in reports if report.speaker is not None)


def _extrapolated(member: int, known: Mapping[int, int]) -> int | None:
    """Return a member's world rank, if those of the known members are evenly spaced."""
    first, last = min(known), max(known)
    stride = (known[last] - known[first]) // (last - first) if last > first else 0
    is_even = stride > 0 and all(r == known[first] + (m - first) * stride for m, r in known.items())
    rank = known[first] + (member - first) * stride
    return rank if is_even and 0 <= rank < MAX_RANKS else None
