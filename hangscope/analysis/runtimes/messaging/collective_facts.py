"""Ranks that have parted ways at a collective."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hangscope.analysis.facts.deadlocks import blame_minority, fact_of_sides
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, listed, name_ranks, ranks_are, size_text
from hangscope.analysis.runtimes.messaging.amounts import (
    Disagreement,
    calls_by_rank,
    has_counts_per_rank,
    is_like_the_rest,
)
from hangscope.analysis.runtimes.messaging.blame import common_to_all
from hangscope.analysis.runtimes.messaging.collective_waits import (
    Collective,
    CollectiveWaits,
    Sides,
    awaited_by,
)
from hangscope.analysis.runtimes.messaging.descriptions import describe_side
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.messaging.participation import Participation, called_instead
from hangscope.analysis.runtimes.messaging.rooted_facts import (
    lone_root_facts,
    may_be_cut_off,
    odd_root_fact,
    other_form_fact,
)
from hangscope.analysis.runtimes.messaging.started_waits import UNNAMED, started_count
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Communicator
from hangscope.model.ranksets import unfold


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
    if fact := odd_root_fact(analysis, libraries, staying, inside, core):
        yield fact
        return
    evidence = [describe_side(analysis.launch, key, sides) for key in list(sides)[: 2 * MAX_LISTED]]
    if _is_cycle_of_groups(staying) and len(sides) == len(staying):
        values = {"differ_in": "order", "calls": listed((key.name for key in staying), " and ")}
        subjects = analysis.states_in(core)
        yield Fact("collectives", subjects, ranks_of(subjects), evidence, values, waiters=core)
        return
    if fact := other_form_fact(analysis, libraries, sides, inside, core, evidence):
        yield fact
        return
    yield from lone_root_facts(analysis, libraries, core, staying, evidence)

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
    if not difference and (
        instead := _made_instead(analysis, libraries, first, inside[first], leavers)
    ):
        values |= {"differ_in": "call", "calls": f"{first.text} and {instead}"}
        evidence.append(f"{name_ranks(leavers)} called {instead}, and {name_ranks(ranks)} did not")
    fact = fact_of_sides(analysis, "collectives", core, list(compared.values()), evidence, values)
    if fact.culprits == ranks and may_be_cut_off(first, inside[first], libraries):
        fact.evidence.append(f"a member that left {first.name} out could also be what holds it up")
        fact.confidence = "medium"
    name = _may_have_had_no_data(fact.culprits, staying, libraries)
    if fact.culprits == ranks and _may_lack_only_some_data(first, inside[first], libraries):
        name = first.name
    if name:
        fact.evidence.append(f"a count of 0 in {name} would look the same")
        fact.confidence = "medium"
    yield fact


def _may_have_had_no_data(
    culprits: frozenset[int], staying: Sides, libraries: Libraries
) -> str | None:
    """The name of a collective that the culprits may have made with a count of 0, and left."""
    for key, ranks in staying.items():
        has_counts = has_counts_per_rank(key.name) and meaning_of(key.name).rooted
        may_have_called = culprits - libraries.that_never_called(key.name, culprits)
        if has_counts and may_have_called and culprits.isdisjoint(ranks):
            return key.name
    return None


def _may_lack_only_some_data(key: Collective, waiters: list[Waiter], libraries: Libraries) -> bool:
    """Whether the other members may all have made the call, and a few of them with a count of 0."""
    if not has_counts_per_rank(key.name) or meaning_of(key.name).rooted:
        return False
    absent = unfold(key.members or "").difference(calls_by_rank(waiters))
    awaited = awaited_by(waiters)
    return bool(awaited) and awaited < absent and not libraries.that_never_called(key.name, absent)


def _made_instead(
    analysis: WaitAnalysis,
    libraries: Libraries,
    key: Collective,
    waiters: list[Waiter],
    leavers: frozenset[int],
) -> str:
    """The collective that the ranks which are shutting down made in place of one, if any."""
    calls = calls_by_rank(waiters)
    inside = frozenset().union(*(waiter.ranks for waiter in waiters))
    if libraries.that_never_called(key.name, leavers) == leavers:
        return called_instead(libraries, leavers, inside)
    ours, theirs = (
        started_count(analysis.launch.ranks[min(side)], (key.members, key.context))
        for side in (inside, leavers)
    )
    if ours is not None and theirs is not None and ours < theirs:
        return UNNAMED
    # Each kind of collective has a tag of its own. MPI_Finalize's barrier carries no data.
    tags = {call.message_tag for call in calls.values()}
    lying = libraries.collective_messages(Communicator(key.members, key.context))
    senders = {m.sender for m in lying if m.size and m.receiver in inside and m.tag not in tags}
    return "another collective" if None not in tags and tags and leavers <= senders else ""


def odd_member_fact(
    analysis: WaitAnalysis, collectives: CollectiveWaits, libraries: Libraries, core: set[Vertex]
) -> Fact | None:
    """Where the libraries show who took part. If they point two ways, they show nothing."""
    staying = {
        key: _ranks_within(waiters, core)
        for key, waiters in collectives.waiters.items()
        if key.point in core
    }
    found, delivered = {}, {}
    for key in list(staying)[:MAX_LISTED]:
        if not meaning_of(key.name).synchronising and not key.unread:
            participation = Participation(analysis, libraries, key, collectives.waiters[key], core)
            if fact := participation.fact():
                found[key] = fact, participation.suspects
                delivered[key] = participation.delivered
    candidates = {key: staying[key] for key in found}
    found = {key: found[key] for key in found if not _comes_later(key, candidates, libraries)}
    # A rank that has done its part in one of them, and is now in another, shows their order.
    have_delivered = frozenset().union(*(delivered[key] for key in found))
    found = {key: found[key] for key in found if have_delivered.isdisjoint(staying[key])} or found
    # A rank that is held up in one of them has not left the other out, but not come to it.
    held_up = frozenset().union(*(staying[key] - found[key][1] for key in found))
    found = {key: pair for key, pair in found.items() if not pair[1] <= held_up} or found
    if len({suspects for _, suspects in found.values()}) != 1:
        return None
    key, (fact, suspects) = next(iter(found.items()))
    if suspects.isdisjoint(staying[key]):
        collectives.left_out_by[key] = suspects
    return fact


def _comes_later(key: Collective, sides: Sides, libraries: Libraries) -> bool:
    """Whether a rank in it has made another of these calls, in which none has made this one."""
    return any(
        libraries.that_called(other.name, sides[key])
        and libraries.that_never_called(key.name, ranks) == ranks
        for other, ranks in sides.items()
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
