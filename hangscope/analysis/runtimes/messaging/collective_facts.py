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
    name_ranks,
    ranks_are,
    short_set,
    size_text,
)
from hangscope.analysis.runtimes.messaging.amounts import (
    Disagreement,
    calls_by_rank,
    is_like_the_rest,
)
from hangscope.analysis.runtimes.messaging.blame import (
    blame_side_left_behind,
    circle_in,
    common_to_all,
)
from hangscope.analysis.runtimes.messaging.collective_waits import (
    Collective,
    CollectiveWaits,
    awaited_by,
)
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.messaging.participation import Participation, called_instead
from hangscope.analysis.runtimes.messaging.started_waits import UNNAMED, started_count
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Communicator
from hangscope.model.ranksets import unfold

Sides = dict[Collective, frozenset[int]]  # the ranks of a deadlock's core in each collective


def collective_facts(
    analysis: WaitAnalysis, collectives: CollectiveWaits, libraries: Libraries, core: set[Vertex]
) -> Iterator[Fact]:
    """For a deadlock whose ranks are in two or more collectives."""
    inside = {key: ws for key, ws in collectives.waiters.items() if key.point in core}
    sides = {key: ranks for key, ws in inside.items() if (ranks := _ranks_within(ws, core))}
    sides = dict(sorted(sides.items(), key=lambda side: len(side[1])))
    staying = {key: ranks for key, ranks in sides.items() if not meaning_of(key.name).leaving}
    if len(sides) < 2 or not staying:
        return
    if fact := _odd_root(analysis, libraries, staying, inside, core):
        yield fact
        return
    evidence = [_describe(analysis.launch, key, sides) for key in list(sides)[: 2 * MAX_LISTED]]
    if _is_cycle_of_groups(staying) and len(sides) == len(staying):
        values = {"differ_in": "order", "calls": listed((key.name for key in staying), " and ")}
        subjects = analysis.states_in(core)
        yield Fact("collectives", subjects, ranks_of(subjects), evidence, values, waiters=core)
        return
    if fact := _other_form(analysis, libraries, sides, inside, core, evidence):
        yield fact
        return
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
        "calls": listed((key.text for key in compared), " and "),
        "leavers": ranks_are(leavers),
    }
    (first, ranks), *_ = staying.items()
    if not difference and (instead := _made_instead(analysis, libraries, first, ranks, leavers)):
        values |= {"differ_in": "call", "calls": f"{first.text} and {instead}"}
        evidence.append(f"{name_ranks(leavers)} called {instead}, and {name_ranks(ranks)} did not")
    fact = fact_of_sides(analysis, "collectives", core, list(compared.values()), evidence, values)
    if fact.culprits == ranks and _may_be_cut_off(first, inside[first], libraries):
        fact.evidence.append(f"a member that left {first.name} out could also be what holds it up")
        fact.confidence = "medium"
    yield fact


def _other_form(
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


def _may_be_cut_off(key: Collective, waiters: list[Waiter], libraries: Libraries) -> bool:
    """A root's data is handed on from member to member. If one of them leaves the call out, only
    those behind it wait, while the root and the rest go on."""
    meaning, calls = meaning_of(key.name), calls_by_rank(waiters)
    if not meaning.rooted or meaning.gathers or key.root in calls or not key.members:
        return False
    absent = unfold(key.members).difference(calls)
    awaits_root = any(key.root in (call.awaits or ()) for call in calls.values())
    is_new_to_all = libraries.that_never_called(key.name, absent) == absent
    return len(absent) > 1 and not awaits_root and not is_new_to_all


def _made_instead(
    analysis: WaitAnalysis,
    libraries: Libraries,
    key: Collective,
    inside: frozenset[int],
    leavers: frozenset[int],
) -> str:
    """The collective that the ranks which are shutting down made in place of one, if any."""
    if libraries.that_never_called(key.name, leavers) == leavers:
        return called_instead(libraries, leavers, inside)
    ours, theirs = (
        started_count(analysis.launch.ranks[min(side)], (key.members, key.context))
        for side in (inside, leavers)
    )
    return UNNAMED if ours is not None and theirs is not None and ours < theirs else ""


def odd_member_fact(
    analysis: WaitAnalysis, collectives: CollectiveWaits, libraries: Libraries, core: set[Vertex]
) -> Fact | None:
    """Where the libraries show who took part. If they point two ways, they show nothing."""
    staying = {
        key: _ranks_within(waiters, core)
        for key, waiters in collectives.waiters.items()
        if key.point in core
    }
    found = {}
    for key in list(staying)[:MAX_LISTED]:
        if not meaning_of(key.name).synchronising and not key.unread:
            participation = Participation(analysis, libraries, key, collectives.waiters[key], core)
            if fact := participation.fact():
                found[key] = fact, participation.suspects
    # A rank that is held up in one of them has not left the other out, but not come to it.
    held_up = frozenset().union(*(staying[key] - found[key][1] for key in found))
    found = {key: pair for key, pair in found.items() if not pair[1] <= held_up} or found
    if len({suspects for _, suspects in found.values()}) != 1:
        return None
    key, (fact, suspects) = next(iter(found.items()))
    if suspects.isdisjoint(staying[key]):
        collectives.left_out_by[key] = suspects
    return fact


def _odd_root(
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
    evidence = [_describe(analysis.launch, key, staying) for key in rooted]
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


def size_facts(analysis: WaitAnalysis, collectives: CollectiveWaits) -> Iterator[Fact]:
    """All are in one collective, but disagree on how much it carries."""
    for key, pairs in collectives.disagreements.items():
        if not analysis.graph.targets(key.point):
            yield _count_fact(key, collectives.waiters[key], pairs)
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


def _count_fact(key: Collective, waiters: list[Waiter], pairs: list[Disagreement]) -> Fact:
    lines = [
        f"rank {p.sender} sends {size_text(p.sent)} to rank {p.receiver}, "
        f"which expects {size_text(p.expected)}"
        for p in pairs[:MAX_LISTED]
    ]
    culprits = common_to_all([(pair.sender, pair.receiver) for pair in pairs])
    if len(pairs) == 1:
        # The odd one is the rank that treats the other unlike all the rest.
        calls, (sender, receiver, _, _) = calls_by_rank(waiters), pairs[0]
        sender_is_even = is_like_the_rest(calls[sender].sends, receiver, sender)
        receiver_is_even = is_like_the_rest(calls[receiver].receives, sender, receiver)
        if sender_is_even != receiver_is_even:
            culprits = frozenset([receiver if sender_is_even else sender])
    subjects = [state for waiter in waiters for state in waiter.states]
    values = {"differ_in": "count", "amounts": lines[0]}
    fact = Fact("collectives", subjects, culprits, lines, values, waiters=ranks_of(subjects))
    fact.confidence = "medium" if len(pairs) == len(culprits) == 1 else "high"
    return fact


def _is_cycle_of_groups(collectives: Iterable[Collective]) -> bool:
    """A group that lies within another looks more like a wrong communicator than a wrong order."""
    groups = {key.members for key in collectives}
    if None in groups or len(groups) < 2:
        return False
    if len(groups) > 2:
        return True
    first, second = (unfold(members or "") for members in groups)
    return not first < second and not second < first


def _ranks_within(waiters: Iterable[Waiter], core: set[Vertex]) -> frozenset[int]:
    return frozenset().union(*(waiter.ranks for waiter in waiters)) & core


def _difference(collectives: Iterable[Collective]) -> str | None:
    """The first thing on which they are known to differ. What was not read differs from nothing."""
    names, members, contexts, roots = (set(f) - {None} for f in zip(*collectives, strict=True))
    if len(names) > 1:
        return "call"
    if len(members) > 1 or len(contexts) > 1:
        return "communicator"
    return "root" if len(roots) > 1 else None


def _describe(launch: Launch, key: Collective, sides: Sides) -> str:
    lead = launch.ranks[min(sides[key])].lead
    on = f" on {lead.group.name}" if lead.group.name else ""
    has_namesake = sum(other.name == key.name for other in sides) > 1
    if key.members and not on and (has_namesake or unfold(key.members) != launch.everyone):
        number = "" if key.context is None else f" {key.context}"
        on = f" on communicator{number} of ranks {short_set(unfold(key.members))}"
    line = f"{ranks_are(sides[key])} in {key.text}{on}{at(lead)}"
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
