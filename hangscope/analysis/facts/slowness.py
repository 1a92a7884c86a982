"""Nothing is logically wrong, and still the job waits."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.activity import HELD, Status
from hangscope.analysis.diagnosis import Confidence
from hangscope.analysis.differences import differences
from hangscope.analysis.facts.fact import Fact, members_of, minority, ranks_of
from hangscope.analysis.mpi_waits import is_startup
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Waitpoint, ranks_in
from hangscope.analysis.wording import listed, name_ranks, syscall_text, whereabouts
from hangscope.model.capture import Operation


def slowness_facts(situation: Situation) -> Iterator[Fact]:
    yield from _stragglers(situation)
    waiting = situation.ranks_that_are(Status.WAITING, Status.POLLING)
    members = members_of(situation, waiting)
    starting = any(is_startup(member.lead.doing) for member in members)
    # Nothing outside MPI is awaited, and no deadlock explains it.
    unexplained = (
        waiting and not situation.stuck_if_patient and ranks_in(situation.awaited) <= waiting
    )
    if starting or (unexplained and not situation.working):
        yield from _unlike(situation, starting)
    if unexplained and not starting and not situation.working:
        ends = [m for m in members if _is_matched(situation, m.rank)]
        inferred = any(m.lead.call and m.lead.call.communicator is None for m in ends)
        evidence = [*whereabouts(ends), "each of these calls has its partner, and no data moved"]
        evidence += [
            f"{m.name}: {syscall_text(situation.world, m, m.lead)}"
            for m in ends[:1]
            if m.lead.syscall
        ]
        if ends:
            yield Fact(
                "all-matched", ends, evidence=evidence, confidence="low" if inferred else "medium"
            )


def _is_matched(situation: Situation, rank: int | None) -> bool:
    graph = situation.graph
    return all(isinstance(t, Waitpoint) and not graph.targets(t) for t in graph.targets(rank))


def _stragglers(situation: Situation) -> Iterator[Fact]:
    graph = situation.graph
    busy = situation.ranks_that_are(Status.COMPUTING, Status.SLEEPING, Status.BLOCKED)
    late = {rank for rank in busy & situation.awaited if not ranks_in(graph.reach([rank]) - {rank})}
    if not late:
        return
    waiting = ranks_in(graph.reach(late, backwards=True)) - late
    at_work = {rank for rank in late if rank in situation.working}
    # A master that waits for whichever worker is done first is doing its job.
    serving = {
        rank
        for rank in waiting
        if at_work and any(op.peer == "any" for op in _operations(situation, rank))
    }
    others_at_work = situation.working - late
    if len(waiting - serving) < max(1, len(at_work) + len(others_at_work)):
        return
    if len(waiting) < len(late) and all(m.lead.thread.wakeups for m in members_of(situation, late)):
        return
    members = members_of(situation, late)
    evidence = whereabouts(members) + whereabouts(members_of(situation, waiting))
    first = members[0]
    if first.status == Status.BLOCKED:
        evidence.append(f"{first.name} waits in {syscall_text(situation.world, first, first.lead)}")
    values = {"waiters": name_ranks(waiting), "doing": listed(m.status.value for m in members)}
    yield Fact("straggler", members, frozenset(late), evidence, values)


def _operations(situation: Situation, rank: int) -> tuple[Operation, ...]:
    call = situation.world.ranks[rank].lead.call
    return (call.operations or ()) if call else ()


def _unlike(situation: Situation, starting: bool) -> Iterator[Fact]:
    found = [d for d in differences(situation.world) if d.decisive or starting]
    if found:
        first = found[0]
        culprits = minority(list(first.sides.values()))
        values = {"difference": first.what, "differences": ", ".join(d.what for d in found)}
        subjects = members_of(situation, culprits)
        evidence = [difference.text() for difference in found[:4]]
        confidence: Confidence = "medium" if first.decisive else "low"
        yield Fact("unlike", subjects, culprits, evidence, values, confidence=confidence)


def group_facts(situation: Situation) -> Iterator[Fact]:
    """For a site's own signatures: each group of ranks that stayed in one place."""
    groups = defaultdict(list)
    for member in situation.world.ranks.values():
        if member.status in (*HELD, Status.SLEEPING):
            groups[member.lead.doing, member.lead.site.location].append(member)
    for members in groups.values():
        ranks = ranks_of(members)
        yield Fact("waiting", members, ranks, whereabouts(members), proven=ranks <= situation.stuck)
