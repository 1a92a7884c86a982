"""The diagnosis of a capture."""

import re
from collections import defaultdict

from hangscope.analysis.activity import Status
from hangscope.analysis.diagnosis import Diagnosis, Finding, JobSummary, Verdict
from hangscope.analysis.differences import differences
from hangscope.analysis.groups import Grouping
from hangscope.analysis.launches import worlds_of
from hangscope.analysis.matcher import find_causes
from hangscope.analysis.rank_summaries import summarise_rank
from hangscope.analysis.signatures import Signature
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import ranks_in
from hangscope.analysis.wording import library_text, listed, name_ranks, short_set
from hangscope.analysis.world import World
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Capture, Gap
from hangscope.model.loglines import lines_of
from hangscope.model.ranksets import unfold

SCHEMA = 1
_WORST_FIRST: tuple[Verdict, ...] = ("hung", "failed", "stalled", "progressing", "unknown")
_CRASH = re.compile(
    r"BAD TERMINATION|Segmentation fault|forrtl: severe|MPI_ABORT was invoked|called MPI_Abort"
    r"|Traceback \(most recent call last\)|exited on signal|Fatal error in P?MPI_|oom[-_]kill",
    re.IGNORECASE,
)


def diagnose_capture(capture: Capture, signatures: list[Signature]) -> Diagnosis:
    """Of several launches in one job, that of the one that is worst off."""
    judged = []
    for world in worlds_of(capture, lines_of(capture.logs)):
        situation = Situation(world)
        findings = find_causes(situation, signatures)
        judged.append((situation, findings, *_verdict(situation, findings)))
    judged.sort(
        key=lambda entry: (_WORST_FIRST.index(entry[2]), not entry[1], -entry[0].world.size)
    )
    (situation, findings, verdict, summary), *others = judged

    world = situation.world
    culprits = frozenset().union(*(unfold(f.culprits) for f in findings if not f.note))
    grouping = Grouping(situation, culprits)
    libraries = listed(
        library_text(m.process.library) for m in world.ranks.values() if m.process.library
    )
    hosts = fold_hosts({member.node.host for member in world.ranks.values()} or capture.job.hosts)
    job = JobSummary(
        capture.job.id, capture.job.name, world.size, hosts, libraries, capture.window, world.step
    )
    gaps = [*capture.gaps, *_node_gaps(capture), *_rank_gaps(world)]
    gaps += [_other_launch(other.world, its_verdict) for other, _, its_verdict, _ in others[:8]]
    return Diagnosis(
        SCHEMA,
        verdict,
        None,
        job,
        summary,
        findings,
        grouping.groups,
        grouping.edges(),
        [difference.text() for difference in differences(world)],
        gaps,
        [
            summarise_rank(rank, member, grouping)
            for rank, member in world.ranks.items()
            if rank not in world.finalised
        ],
    )


def _verdict(situation: Situation, findings: list[Finding]) -> tuple[Verdict, str]:
    world = situation.world
    if causes := [finding for finding in findings if not finding.note]:
        # What appears beside a start-up that is slow explains it, but does not prove it endless.
        return causes[0].verdict, causes[0].title
    if not world.capture.nodes:
        crash = next((line.text.strip() for line in world.lines if _CRASH.search(line.text)), None)
        if crash:
            return "failed", f"The log shows a crash that matches no known hang: {crash[:200]}"
        return "unknown", "The log shows no known hang. Attach while the job runs to see its ranks"
    if not situation.watched:
        return "unknown", "One sample shows no known hang, and cannot show progress"
    if stuck := ranks_in(situation.stuck) & situation.held:
        return (
            "hung",
            f"{name_ranks(stuck).capitalize()} can never go on; no known hang matches",
        )
    members = list(world.ranks.values()) or world.others
    statuses = {member.status for member in members}
    ticking = any(m.status == Status.SLEEPING and m.lead.thread.wakeups for m in members)
    changed = Status.ENDED in statuses and any(m.process.state == "X" for m in members)
    if (
        statuses & {Status.COMPUTING, Status.COMMUNICATING}
        or ticking
        or changed
        or (any(node.newcomers for node in world.capture.nodes))
    ):
        return "progressing", "The job is doing work; no rank is held up for good"
    if statuses & {Status.WAITING, Status.POLLING} and Status.SLEEPING not in statuses:
        return "stalled", "Ranks waited for the whole window, and no known hang matches"
    if Status.UNKNOWN in statuses:
        return "unknown", "Too little could be seen to tell waiting from working"
    return "unknown", "Nothing moved, but no rank is known to wait for another"


def _node_gaps(capture: Capture) -> list[Gap]:
    """The same gap on many nodes is one gap."""
    hosts: dict[tuple[str, str], list[str]] = defaultdict(list)
    ranks: dict[tuple[str, str], set[int]] = defaultdict(set)
    for node in capture.nodes:
        for gap in node.gaps:
            key = gap.what, gap.remedy
            hosts[key].append(node.host)
            ranks[key] |= unfold(gap.ranks)
    return [
        Gap(fold_hosts(names), f"{name_ranks(ranks[key])}: " * bool(ranks[key]) + key[0], key[1])
        for key, names in hosts.items()
    ]


def _rank_gaps(world: World) -> list[Gap]:
    gaps = []
    if world.finalised:
        what = f"{name_ranks(world.finalised)}: exited with no error, as from MPI_Finalize"
        gaps.append(Gap("", what, "Launch with mpirun to keep them there until all have arrived."))
    elif world.gone:
        what = f"{name_ranks(world.gone)} of {world.size}: no such process"
        gaps.append(Gap("", what, "Look in the job's output for how it ended."))
    elif world.unseen:
        what = (
            f"{name_ranks(world.unseen)} of {world.size}: not found on the nodes that were reached"
        )
        gaps.append(Gap("", what, "Attach by job id, or name every node with --hosts."))
    if world.duplicates:
        twice = short_set({member.rank or 0 for member in world.duplicates})
        hosts = fold_hosts(member.node.host for member in world.duplicates)
        what = f"duplicate ranks: more than one process claims rank {twice}; the first is shown"
        gaps.append(Gap(hosts, what, "Check how the launcher or wrapper script numbers them."))
    return gaps


def _other_launch(world: World, verdict: Verdict) -> Gap:
    first = next(iter(world.ranks.values()))
    job = world.capture.job
    by_step = world.step and job.scheduler
    how = f"{job.id.partition('.')[0]}.{world.step}" if by_step else "--pid LAUNCHER"
    what = f"another launch, {world.size} ranks of {first.process.name}, is {verdict} and not shown"
    hosts = fold_hosts(member.node.host for member in world.ranks.values())
    return Gap(hosts, what, f"See it with `hangscope attach {how}`.")
