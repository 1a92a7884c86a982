"""The diagnosis of a capture."""

from typing import NamedTuple

from hangscope.analysis.diagnosis import Diagnosis, Finding, JobSummary, Verdict
from hangscope.analysis.facts.general import general_facts
from hangscope.analysis.graph.wait_graph import WaitGraph
from hangscope.analysis.job.differences import differences
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.wording import library_text, listed
from hangscope.analysis.pace.comparison import comparison_of, earlier_launches, is_same_launch
from hangscope.analysis.pace.facts import Pace
from hangscope.analysis.pace.loops import rate_of
from hangscope.analysis.pace.profiles import add_wait_shares
from hangscope.analysis.pace.readings import Earlier, Movements
from hangscope.analysis.pace.since import elapsed_seconds, node_count, since_when
from hangscope.analysis.program.commands import program_summaries
from hangscope.analysis.program.distinguishing import variable_summaries
from hangscope.analysis.program.explain import explain
from hangscope.analysis.program.gaps import debug_info_gaps, missing_source_gaps
from hangscope.analysis.program.last_output import last_output
from hangscope.analysis.program.listings import earlier_listings, listings
from hangscope.analysis.program.loops import nan_loop_facts
from hangscope.analysis.program.program import Program
from hangscope.analysis.program.source import Source
from hangscope.analysis.recorded.evidence import unrecorded_gaps
from hangscope.analysis.rules.matcher import find_causes
from hangscope.analysis.rules.signatures import Signature
from hangscope.analysis.runtimes.registry import AnalysedLaunch, analysed_launches
from hangscope.analysis.summary.awaited import AwaitedRanks
from hangscope.analysis.summary.gaps import (
    node_gaps,
    other_launch_gap,
    rank_gaps,
    saved_gaps,
    unread_gaps,
)
from hangscope.analysis.summary.groups import Grouping
from hangscope.analysis.summary.ranks import rank_summaries
from hangscope.analysis.summary.verdict import verdict_of
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Capture
from hangscope.model.ranksets import unfold_all
from hangscope.model.verbose import log

SCHEMA = 1
MAX_OTHER_LAUNCHES = 8
_WORST_FIRST: tuple[Verdict, ...] = ("hung", "failed", "stalled", "progressing", "unknown")


class _Judged(NamedTuple):
    analysed: AnalysedLaunch
    program: Program
    findings: list[Finding]
    verdict: Verdict
    summary: str
    movements: Movements
    pace: Pace | None  # of a job that would be progressing but for it

    @property
    def launch(self) -> Launch:
        return self.analysed.analysis.launch


def diagnose_capture(
    capture: Capture, signatures: list[Signature], earlier: Capture | None = None
) -> Diagnosis:
    """Of several launches in one job, that of the one that is worst off.

    With an `earlier` capture of the job, it also tells what has moved since."""
    diagnosis, program, graph, groups = _conclude(capture, signatures, earlier)
    launch = program.launch
    # In this order, each step of a large job can take the memory that the one before gave back.
    awaited = AwaitedRanks(graph)
    waits_for = [text for alike in launch.classes for text in awaited.of_class(alike)]
    del graph, awaited
    _add_variables_and_source(diagnosis, program)
    del program
    diagnosis.gaps += saved_gaps(launch)
    diagnosis.programs = program_summaries(launch)
    if diagnosis.verdict != "progressing":
        diagnosis.output = last_output(capture)
    diagnosis.ranks = rank_summaries(launch, groups, waits_for, Source(capture))
    add_wait_shares(diagnosis.ranks, launch)
    return diagnosis


def verdict_and_findings(
    capture: Capture, signatures: list[Signature]
) -> tuple[Verdict, list[Finding]]:
    """Those of the diagnosis, without the cost of the rest of it."""
    worst = _worst_first(capture, signatures)[0]
    return worst.verdict, worst.findings


def _worst_first(
    capture: Capture, signatures: list[Signature], earlier: Capture | None = None
) -> list[_Judged]:
    before = earlier_launches(earlier, capture) if earlier else []
    judged = [_judge(analysed, signatures, before) for analysed in analysed_launches(capture)]
    return sorted(
        judged, key=lambda j: (_WORST_FIRST.index(j.verdict), not j.findings, -j.launch.size)
    )


def _conclude(
    capture: Capture, signatures: list[Signature], earlier: Capture | None
) -> tuple[Diagnosis, Program, WaitGraph, list[int]]:
    """All that needs the runtimes, and what the rest is made from."""
    worst, *others = _worst_first(capture, signatures, earlier)
    launch, causes = worst.launch, [finding for finding in worst.findings if not finding.note]
    culprits = unfold_all(cause.culprits for cause in causes)
    victims = unfold_all(cause.victims for cause in causes)
    grouping = Grouping(worst.analysed, culprits, victims)
    worst.program.other_places = grouping.places
    gaps = [*capture.gaps, *node_gaps(capture), *rank_gaps(launch), *unrecorded_gaps(launch)]
    if worst.verdict == "stalled" and not causes:
        gaps += unread_gaps(worst.analysed.analysis)
    gaps += [other_launch_gap(other.launch, other.verdict) for other in others[:MAX_OTHER_LAUNCHES]]
    diagnosis = Diagnosis(
        schema=SCHEMA,
        verdict=worst.verdict,
        bundle=None,
        job=_job_summary(launch),
        summary=worst.summary,
        findings=worst.findings,
        groups=grouping.groups,
        edges=grouping.edges(),
        differences=[difference.text() for difference in differences(launch)],
        gaps=gaps,
        ranks=[],
        since=since_when(capture, worst.verdict),
    )
    if worst.pace:
        diagnosis.variables, diagnosis.source = worst.pace.variables, worst.pace.source
    if worst.pace or earlier:
        diagnosis.rate = rate_of(worst.movements)
    if earlier:
        diagnosis.comparison = comparison_of(worst.movements)
    return diagnosis, worst.program, worst.analysed.analysis.graph, grouping.of_each_rank()


def _add_variables_and_source(diagnosis: Diagnosis, program: Program) -> None:
    causes = [finding for finding in diagnosis.findings if not finding.note]
    culprits = unfold_all(cause.culprits for cause in causes)
    odd = culprits or _nan_ranks(diagnosis.findings)
    if diagnosis.source or diagnosis.variables:
        return  # those that explain the job's pace
    # Among ranks at work, values and places differ for no reason.
    if causes or odd:
        diagnosis.variables = variable_summaries(program, odd)
    if causes or odd or diagnosis.verdict == "stalled":
        earlier = earlier_listings(program, causes[0].history if causes else None)
        diagnosis.source = earlier or listings(program, odd)
    if causes:
        diagnosis.gaps += missing_source_gaps(program)
    if culprits:
        diagnosis.gaps += debug_info_gaps(program, diagnosis.variables)


def _judge(analysed: AnalysedLaunch, signatures: list[Signature], before: list[Earlier]) -> _Judged:
    analysis, runtimes = analysed
    facts = list(general_facts(analysis))
    facts += [fact for runtime in runtimes for fact in runtime.facts(analysis)]
    program = Program(analysis.launch)
    facts += nan_loop_facts(program)
    for fact in facts:
        explain(fact, program)
        for runtime in runtimes:
            runtime.annotate(analysis, fact)
        log.debug("fact %s of %d processes: %s", fact.kind, len(fact.subjects), fact.values)
    findings = find_causes(analysis, facts, signatures)
    verdict, summary = verdict_of(analysis, findings)
    earlier = next((each for each in before if is_same_launch(each.launch, analysis.launch)), None)
    movements = Movements(program, earlier)
    is_sound = verdict == "progressing" and not _nan_ranks(findings)
    pace = Pace(movements) if is_sound else None
    if pace and pace.facts:
        findings = find_causes(analysis, [*facts, *pace.facts], signatures)
        verdict, summary = verdict_of(analysis, findings)
    return _Judged(analysed, program, findings, verdict, summary, movements, pace)


def _nan_ranks(findings: list[Finding]) -> frozenset[int]:
    return unfold_all(f.culprits for f in findings if f.signature == "nan-loop")


def _job_summary(launch: Launch) -> JobSummary:
    job, states = launch.capture.job, launch.representatives
    libraries = dict.fromkeys(state.model.library for state in states)
    hosts = {state.node.host for state in states} or job.hosts
    return JobSummary(
        id=job.id,
        name=job.name,
        ranks=launch.size,
        hosts=fold_hosts(hosts),
        library=listed(library_text(library) for library in libraries if library),
        window=launch.capture.window,
        step=launch.step,
        user=job.user,
        elapsed_seconds=elapsed_seconds(launch.capture),
        nodes=node_count(launch.capture),
        cpus=job.cpus,
    )
