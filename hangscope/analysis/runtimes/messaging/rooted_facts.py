"""Faults that only a collective with a root can have."""

from collections import Counter
from collections.abc import Iterator

from hangscope.analysis.facts.deadlocks import fact_of_sides, is_lone_side
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.wording import listed, name_ranks
from hangscope.analysis.runtimes.messaging.amounts import calls_by_rank
from hangscope.analysis.runtimes.messaging.blame import blame_side_left_behind, circle_in
from hangscope.analysis.runtimes.messaging.collective_waits import (
    Collective,
    CollectiveWaits,
    Sides,
    awaited_by,
)
from hangscope.analysis.runtimes.messaging.descriptions import describe_side
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.messaging.started_waits import UNNAMED, started_count
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Communicator
from hangscope.model.ranksets import unfold


def odd_root_fact(
    analysis: WaitAnalysis,
    libraries: Libraries,
    staying: Sides,
    waiters: dict[Collective, list[Waiter]],
    core: set[Vertex],
) -> Fact | None:
    """Two sides name different roots, and further members have gone on. Those have taken the right
    side's messages, and left the other's lying."""
    rooted = [key for key in staying if key.root is not None]
    if len(rooted) != 2 or rooted[0][:3] != rooted[1][:3]:
        return None
    sides, group = [staying[key] for key in rooted], Communicator(*rooted[0][1:3])
    inside = sides[0] | sides[1]
    astray = {m.sender for m in libraries.collective_messages(group) if m.receiver not in inside}
    evidence = [describe_side(analysis.launch, key, staying) for key in rooted]
    values = {"differ_in": "root", "calls": listed((key.text for key in rooted), " and ")}
    odd = [side for side in sides if side & astray]
    if len(odd) != 1 or len(sides[0]) != len(sides[1]):
        fact = fact_of_sides(analysis, "collectives", core, sides, evidence, values)
        finished = unfold(group.members or "") - inside
        blame_side_left_behind(fact, sides, [awaited_by(waiters[key]) for key in rooted], finished)
        return fact
    evidence.append(f"ranks that have gone on did not receive what {name_ranks(odd[0])} sent")
    subjects = analysis.states_in(core)
    return Fact(
        "collectives", subjects, odd[0], evidence, values, waiters=core, confidence="medium"
    )


def other_form_fact(
    analysis: WaitAnalysis,
    libraries: Libraries,
    sides: Sides,
    waiters: dict[Collective, list[Waiter]],
    core: set[Vertex],
    evidence: list[str],
) -> Fact | None:
    """A root has had nothing in its gather, and every other member has started one nonblocking
    collective more than it has."""
    key, ranks = next(iter(sides.items()))
    root, call = next(iter(calls_by_rank(waiters[key]).items()), (None, None))
    if root is None or not call or ranks != {key.root} or not meaning_of(key.name).gathers:
        return None
    come = libraries.collective_messages_at(root)
    if call.message_tag is None or any(message.tag == call.message_tag for message in come):
        return None
    launch, identity = analysis.launch, (key.members, key.context)
    others = unfold(key.members or "") - ranks
    ours = started_count(launch.ranks[root], identity)
    theirs = {started_count(state, identity) for state in launch.states_of(others)}
    if ours is None or theirs != {ours + 1}:
        return None
    evidence = [*evidence, f"{name_ranks(others)} started {UNNAMED}, and rank {root} did not"]
    values = {"differ_in": "call", "calls": f"{key.text} and {UNNAMED}"}
    fact = fact_of_sides(analysis, "collectives", core, [ranks, others], evidence, values)
    fact.confidence = "medium"
    return fact


def lone_root_facts(
    analysis: WaitAnalysis,
    libraries: Libraries,
    core: set[Vertex],
    staying: Sides,
    evidence: list[str],
) -> Iterator[Fact]:
    """A root is alone in a gather or a reduce."""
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
        if missing := _may_be_the_only_one_missing(analysis.launch, libraries, key, min(ranks)):
            fact.evidence.append(
                f"it waits only for {name_ranks(missing)}, so the others may have made the call"
            )
            fact.confidence = "medium"
        fact.evidence += _placement(analysis.launch)
        yield fact


def _may_be_the_only_one_missing(
    launch: Launch, libraries: Libraries, key: Collective, root: int
) -> frozenset[int]:
    """The one rank that the root awaits. Intel MPI's root takes the others' data as it comes, so
    none lies there to show whether they took part."""
    model, call = launch.ranks[root].model, launch.ranks[root].lead.call
    awaited, others = frozenset((call and call.awaits) or ()), unfold(key.members or "") - {root}
    if not model.library or model.library.vendor != "Intel MPI" or len(awaited) != 1:
        return frozenset()
    may_have_called = others - awaited - libraries.that_never_called(key.name, others)
    return awaited if may_have_called else frozenset()


def circle_facts(analysis: WaitAnalysis, collectives: CollectiveWaits) -> Iterator[Fact]:
    """All are in one collective whose roots were not read, and some await each other in it."""
    for key, waiters in collectives.waiters.items():
        lacks_root = key.root is None and meaning_of(key.name).rooted
        if not lacks_root or analysis.graph.targets(key.point):
            continue
        calls = calls_by_rank(waiters)
        awaits = {rank: call.awaits or () for rank, call in calls.items()}
        has_one_size = len({call.size for call in calls.values()}) == 1
        if has_one_size and (circle := circle_in(analysis.launch, awaits)):
            subjects = [state for waiter in waiters for state in waiter.states]
            evidence = [f"inside {key.name}, {name_ranks(circle)} wait for each other's data"]
            values = {"differ_in": "circle", "call": key.name}
            fact = Fact("collectives", subjects, circle, evidence, values, waiters=[key.point])
            fact.confidence, fact.blame_is_certain = "medium", True
            yield fact


def may_be_cut_off(key: Collective, waiters: list[Waiter], libraries: Libraries) -> bool:
    """A root's data is handed on from member to member. If one of them leaves the call out, only
    those behind it wait, while the root and the rest go on."""
    meaning, calls = meaning_of(key.name), calls_by_rank(waiters)
    if not meaning.rooted or meaning.gathers or key.root in calls or not key.members:
        return False
    absent = unfold(key.members).difference(calls)
    awaits_root = any(key.root in (call.awaits or ()) for call in calls.values())
    is_new_to_all = libraries.that_never_called(key.name, absent) == absent
    return len(absent) > 1 and not awaits_root and not is_new_to_all


def _placement(launch: Launch) -> list[str]:
    """An uneven or partial placement of ranks has been known to decide such a hang."""
    counts: Counter[str] = Counter()
    for twins in launch.twins:
        counts[twins[0].node.host] += len(twins)
    if launch.departed:
        return []
    if len(set(counts.values())) > 1:
        return [f"ranks are placed unevenly: {listed(f'{n} on {h}' for h, n in counts.items())}"]
    partial = [
        f"{counts[node.host]} of {node.machine.cpus} CPUs on {node.host}"
        for node in launch.nodes
        if node.machine and 0 < counts[node.host] < node.machine.cpus
    ]
    if partial and launch.capture.job.exclusive is False:
        return [f"nodes are only partly reserved, with ranks on {listed(partial)}"]
    return []
