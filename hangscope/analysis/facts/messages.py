"""Deadlocks of sends and receives."""

from collections.abc import Iterator
from itertools import islice

from hangscope.analysis.activity import Status
from hangscope.analysis.facts.fact import Fact, deadlock_fact, members_of, ranks_of
from hangscope.analysis.mpi_waits import ONE_SIDED, Waiter, communicators_match, tags_match
from hangscope.analysis.sites import place
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex, Waitpoint, ranks_in
from hangscope.analysis.wording import (
    MAX_LISTED,
    Whereabouts,
    doing_at,
    listed,
    name_ranks,
    operation_text,
    size_text,
    whereabouts,
)
from hangscope.model.mpi_names import WAITS


def message_facts(situation: Situation, core: set[Vertex]) -> Iterator[Fact]:
    waiters = [waiter for vertex, waiter in situation.mpi.messages.items() if vertex in core]
    if not waiters:
        return
    yield from _polling(situation, core, waiters)
    yield from _windows(situation, core, waiters)
    waiters = [waiter for waiter in waiters if not waiter.call.name.startswith("MPI_Win_")]
    yield from _tag_mismatches(situation, core, waiters)
    yield from _cycles(situation, core, waiters)
    yield from _never_sent(situation, core, waiters)


def _describe(situation: Situation, waiters: list[Waiter]) -> list[str]:
    lines: list[str] = []
    for waiter in waiters[:MAX_LISTED]:
        awaited = listed(map(operation_text, situation.mpi.unmatched(waiter)), "; ")
        line = f"{waiter.member.name} is {doing_at(waiter.strand)}, waiting for {awaited}"
        lines.append(Whereabouts(line))
    return lines + [Whereabouts(f"and {len(waiters) - MAX_LISTED} more ranks")] * (
        len(waiters) > MAX_LISTED
    )


def _polling(situation: Situation, core: set[Vertex], waiters: list[Waiter]) -> Iterator[Fact]:
    pollers = [waiter for waiter in waiters if waiter.strand.status == Status.POLLING]
    if pollers:
        culprits = ranks_of(poller.member for poller in pollers)
        others = whereabouts(members_of(situation, ranks_in(core) - culprits))
        yield deadlock_fact(
            situation, "poller", core, culprits, _describe(situation, pollers) + others
        )


def _windows(situation: Situation, core: set[Vertex], waiters: list[Waiter]) -> Iterator[Fact]:
    lockers = ranks_of(w.member for w in waiters if w.call.name.startswith(ONE_SIDED))
    candidates = members_of(situation, ranks_in(core) - lockers)
    if not lockers or not candidates:
        return
    holders = [member for member in candidates if member.process.holds_window_lock]
    suspects = holders or (candidates if len(candidates) == 1 else [])
    evidence = whereabouts(members_of(situation, core))
    if holders:
        evidence.append(
            f"{name_ranks(ranks_of(holders))}: the library says a window is still locked"
        )
    holder = (
        name_ranks(ranks_of(suspects)) if suspects else f"one of {name_ranks(ranks_of(candidates))}"
    )
    values = {"waiters": name_ranks(lockers), "holder": holder}
    yield deadlock_fact(situation, "window-wait", core, ranks_of(suspects), evidence, **values)


def _tag_mismatches(
    situation: Situation, core: set[Vertex], waiters: list[Waiter]
) -> Iterator[Fact]:
    mpi = situation.mpi
    pairs = [
        (receiver, ours, sender, theirs)
        for sender in waiters
        for theirs in sender.operations()
        if theirs.kind == "send"
        for receiver, ours in mpi.facing(sender, theirs)
        if receiver.vertex in core
        and not tags_match(ours, theirs)
        and communicators_match(receiver, ours, sender, theirs)
        and ours in mpi.unmatched(receiver)
        and theirs in mpi.unmatched(sender)
    ]
    if pairs:
        both = list({w.vertex: w for pair in pairs for w in (pair[0], pair[2])}.values())
        receiver, ours, sender, theirs = pairs[0]
        values = {"receiver": receiver.member.name, "awaited_tag": str(ours.tag)}
        values |= {"sender": sender.member.name, "sent_tag": str(theirs.tag)}
        values["other_location"] = place(sender.strand.site.location)
        values["location"] = place(receiver.strand.site.location)
        culprits = ranks_of(waiter.member for waiter in both)
        yield deadlock_fact(
            situation, "tag-mismatch", core, culprits, _describe(situation, both), **values
        )


def _cycles(situation: Situation, core: set[Vertex], waiters: list[Waiter]) -> Iterator[Fact]:
    graph = situation.graph
    within = {vertex for waiter in waiters for vertex in (waiter.vertex, waiter.member.rank)}
    within |= {
        vertex for vertex in core if isinstance(vertex, Waitpoint) and vertex.kind == "anyone"
    }
    for cycle in [core] if within >= core else graph.cycles(within):
        ranks = ranks_in(cycle)
        # A wildcard that a rank outside could have answered is that rank's fault, and no cycle.
        wildcards = (
            vertex for vertex in cycle if isinstance(vertex, Waitpoint) and vertex.kind == "anyone"
        )
        if any(target not in within for point in wildcards for target in graph.targets(point)):
            continue
        inside = [waiter for waiter in waiters if waiter.vertex in cycle]
        kinds = {"wait" if w.call.name in WAITS else _kind(situation, w) for w in inside}
        sizes = (op.size for waiter in inside for op in waiter.operations() if op.kind == "send")
        smallest = min((size for size in sizes if size is not None), default=None)
        values = {"calls": kinds.pop() if len(kinds) == 1 else "wait"}
        values["size"] = "an unknown size" if smallest is None else size_text(smallest)
        evidence = _describe(situation, inside) + list(islice(_crossed(situation, inside), 1))
        yield deadlock_fact(situation, "message-cycle", cycle, ranks, evidence, **values)


def _kind(situation: Situation, waiter: Waiter) -> str:
    kinds = {operation.kind for operation in situation.mpi.unmatched(waiter)}
    return (kinds.pop() if len(kinds) == 1 else None) or "wait"


def _crossed(situation: Situation, waiters: list[Waiter]) -> Iterator[str]:
    for waiter in waiters[:MAX_LISTED]:
        for ours in waiter.operations():
            for other, theirs in situation.mpi.facing(waiter, ours):
                if not communicators_match(waiter, ours, other, theirs):
                    pair = f"{waiter.member.name} and {other.member.name}"
                    yield f"{pair} face each other on different communicators"


def _never_sent(situation: Situation, core: set[Vertex], waiters: list[Waiter]) -> Iterator[Fact]:
    graph = situation.graph
    collecting = {w.vertex for group in situation.mpi.collectives.values() for w in group} & core
    if not collecting:
        return
    left, peers, vague = [], set(), set()
    for waiter in waiters:
        targets = graph.targets(waiter.vertex)
        direct = collecting.intersection(targets)
        wildcards = {target for target in targets if isinstance(target, Waitpoint)}
        if direct or wildcards:
            left.append(waiter)
            peers |= direct
            vague |= wildcards
    candidates = peers or collecting & {rank for point in vague for rank in graph.targets(point)}
    if not candidates:
        return
    absent = members_of(situation, candidates)
    # Of several possible senders, none is more to blame than another.
    may_be_cycle = len(left) > 1 and all(op.peer is None for w in left for op in w.operations())
    is_named = peers or (len(candidates) == 1 and not may_be_cycle)
    blamed = ranks_in(candidates) if is_named else frozenset()
    values = {"waiters": name_ranks(ranks_of(waiter.member for waiter in left))}
    values |= {"peers": name_ranks(ranks_in(candidates)), "call": left[0].call.name}
    values["location"] = place(left[0].strand.site.location)
    values["other_call"] = listed(member.lead.doing for member in absent)
    culprits = ranks_of(waiter.member for waiter in left) | blamed
    evidence = _describe(situation, left) + whereabouts(absent)
    fact = deadlock_fact(situation, "peer-in-collective", core, culprits, evidence, **values)
    if may_be_cycle:
        fact.evidence.append(f"{values['waiters']} may instead be waiting for each other")
        fact.confidence = "low"
    yield fact
