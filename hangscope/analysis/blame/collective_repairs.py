"""The repairs of a stuck collective: its missing members make it, or those inside do not."""

from collections.abc import Hashable, Iterator

from hangscope.analysis.blame.needs import NOBODY, Collective, Deadlock, Difference, Need, Ranks
from hangscope.analysis.blame.repairs import Repair, with_shared_repairs
from hangscope.analysis.blame.routes import RankGuard
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.wording import listed, name_ranks, ranks_are
from hangscope.model.calls import meaning_of

MAX_COLLECTIVES = 256  # of one deadlock, for which repairs are proposed


def collective_repairs(deadlock: Deadlock) -> list[Repair]:
    proposed = (
        repair
        for collective in deadlock.collectives[:MAX_COLLECTIVES]
        if collective.missing or collective.may_have_made_it
        for repair in _repairs_of(deadlock, collective)
    )
    return with_shared_repairs(proposed)


def _repairs_of(deadlock: Deadlock, call: Collective) -> Iterator[tuple[Hashable, Repair]]:
    # A rank that waits for a message has most likely not come to the collective yet.
    held_up = deadlock.in_messages - call.past
    others = call.missing | call.may_have_made_it
    extra = _extra(deadlock, call, others - held_up or others)
    extra.assumptions += 2 * (others <= held_up)
    yield ("extra", call.line), extra
    candidates = [call.past, call.past | call.unknown - held_up, call.missing - held_up]
    for ranks in dict.fromkeys(filter(None, [*candidates, call.past | call.unknown])):
        repair = _left_out(deadlock, call, ranks)
        repair.assumptions += 2 * bool(ranks & held_up)
        yield ("left out", call.line, candidates.count(ranks) and candidates.index(ranks)), repair
    if not call.missing and (ranks := call.may_have_made_it - {call.root}):
        repair = _left_out(deadlock, call, ranks)
        repair.is_one_of = True
        yield call, repair


def _extra(deadlock: Deadlock, call: Collective, others: Ranks) -> Repair:
    """The ranks that made the call should not have, or should have made the one that others did."""
    repair = _described(deadlock, call, call.inside | call.made_it, others)
    repair.removes.add(call)
    repair.conflicts = call.is_made_by_other_groups
    guard = _guard(deadlock, call, others)
    are_others_named = guard is not None and others <= guard.ranks
    if not call.instead and not are_others_named and _is_root_left_behind(deadlock, call):
        repair.values["alone"], repair.detail = "root", 2
        repair.wins_ties = True  # nobody else made the call, even in a job of two ranks
        if call.root is None:
            repair.evidence.append("inferred: it is the root, since only a root waits for others")
            repair.is_indirect = True
    return repair


def _is_root_left_behind(deadlock: Deadlock, call: Collective) -> bool:
    is_alone = len(call.inside) == 1 and call.root in (*call.inside, None) and not call.made_it
    if not is_alone or not meaning_of(call.name).gathers or call.before:
        return False
    # Outside a loop, ranks that are in another call may have yet to come to this one.
    elsewhere = deadlock.needs_of_all(call.unknown | call.may_have_made_it)
    return not elsewhere or deadlock.routes.is_in_a_loop(min(call.inside)) is not False


def _left_out(deadlock: Deadlock, call: Collective, ranks: Ranks) -> Repair:
    """These ranks should make the call: first, or in place of their own on the same members."""
    repair = _described(deadlock, call, ranks, ranks)
    repair.supplies[call] = ranks
    for theirs in _own_collectives(deadlock, call, ranks):
        is_rival = theirs.members <= call.members and not theirs.missing.isdisjoint(call.inside)
        if is_rival and not theirs.made_it - ranks and not theirs.is_made_by_other_groups:
            repair.removes.add(theirs)
        # Other ranks have made the two calls in the very order that this would reverse.
        repair.conflicts += not theirs.made_it.isdisjoint(call.inside)
    repair.assumptions += bool(call.may_have_made_it and not call.made_it)
    return repair


def _own_collectives(deadlock: Deadlock, call: Collective, ranks: Ranks) -> list[Collective]:
    """Return the other collectives that hold up none but these ranks."""
    theirs = (need for need in deadlock.needs_of_all(ranks) if isinstance(need, Collective))
    return [other for other in theirs if other is not call and other.inside <= ranks]


def _described(deadlock: Deadlock, call: Collective, culprits: Ranks, others: Ranks) -> Repair:
    """Return a repair that says how the `others` differ from the ranks that made the call."""
    rivals = _own_collectives(deadlock, call, others)
    difference = _difference(deadlock, call, others, rivals)
    # A mismatch is told from the culprits' side, and a skipped call from that of its callers.
    has_own_call = rivals and culprits == others and difference.what != "zero"
    subject = rivals[0] if has_own_call else call
    values = {
        "differ_in": difference.what,
        "call": call.label if difference.what != "order" else subject.label,
        "location": place(subject.thread.site.location),
        "amounts" if difference.what == "zero" else "calls": difference.text,
        "waiters": name_ranks(call.inside),
        "leavers": ranks_are(others),
        "request": subject.label if subject.is_nonblocking else "",
        "may_be_zero": "yes" if _may_be_zero(call) else "",
        "absent_are_blamed": "yes" if culprits == others else "no",
    }
    evidence = [*call.evidence, *filter(None, [difference.evidence])]
    repair = Repair(
        culprits, "collectives", values, evidence, detail=3 if call.instead else bool(rivals)
    )
    repair.is_indirect = difference.is_inferred
    guard = _guard(deadlock, call, others)
    if guard and culprits <= guard.ranks and not call.instead and not call.before:
        repair.wins_ties = True
        add_guard(repair, guard, call.label, is_extra=culprits != others)
    return repair


def _difference(
    deadlock: Deadlock, call: Collective, others: Ranks, rivals: list[Collective]
) -> Difference:
    if call.instead:
        return call.instead
    if not rivals and others <= call.before and deadlock.is_in_collective(min(others)):
        theirs_now = deadlock.analysis.launch.ranks[min(others)].lead.doing
        return Difference("call", f"{call.text} and {theirs_now}")
    if not rivals:
        is_shutdown = not deadlock.needs_of_all(others) and not call.made_it
        return Difference("shutdown" if is_shutdown else "absence", call.text)
    calls = listed((each.text for each in (call, *rivals)), " and ")
    rival = rivals[0]
    ours, theirs = call.members, rival.members
    is_other_group = any(
        None not in pair and pair[0] != pair[1]
        for pair in ((ours or None, theirs or None), (call.group.context, rival.group.context))
    )
    if ours and theirs and not (ours <= theirs or theirs <= ours):
        return Difference("order", calls)
    if None not in (call.name, rival.name) and call.name != rival.name:
        return Difference("call", calls)
    if is_other_group:
        return Difference("communicator", calls)
    if call.is_nonblocking != rival.is_nonblocking:
        return Difference("call", calls)
    return Difference("root" if None not in (call.root, rival.root) else "arguments", calls)


def _may_be_zero(call: Collective) -> bool:
    """A member that passes a count of 0 looks like one that left the call out."""
    return (call.name or "").endswith(("v", "w")) and call.is_absence_inferred


def _guard(deadlock: Deadlock, call: Collective, others: Ranks) -> RankGuard | None:
    """Return the condition on the rank above a call, unless the other side has one of its own."""
    other = deadlock.analysis.launch.ranks.get(min(others))
    if not other:
        return None
    ours, theirs = call.path or call.thread.site.path, other.lead.site.path
    guard, their_guard = (
        deadlock.routes.rank_guard(*paths) for paths in ((ours, theirs), (theirs, ours))
    )
    return None if guard and their_guard and their_guard.ranks != guard.ranks else guard


def add_guard(repair: Repair, guard: RankGuard, call: str, is_extra: bool) -> None:
    """Name the condition that lets only the culprits, or only the others, make a call."""
    quoted = f"`{guard.text}`" if guard.text else "a condition on the rank"
    repair.evidence.append(f"{quoted}, at {guard.place}, decides which ranks call {call}")
    if is_extra:
        repair.values["guard"] = guard.place


def library_repairs(deadlock: Deadlock) -> Iterator[Repair]:
    """Some ranks are inside a library's function that only they call, as under `if rank == 0`.

    Whatever the library waits for there, the user can only change who calls it.
    """
    by_line: dict[Hashable, list[Need]] = {}
    for need in deadlock.needs:
        if need.inside and need.thread.site.via:
            by_line.setdefault(need.thread.site.location, []).append(need)
    for needs in list(by_line.values())[:MAX_COLLECTIVES]:
        site, callers = needs[0].thread.site, NOBODY.union(*(need.inside for need in needs))
        others = deadlock.analysis.states_in(deadlock.core - callers)
        guard = deadlock.routes.rank_guard(site.path, others[0].lead.site.path) if others else None
        if not site.via or not guard or not callers <= guard.ranks or site.via.is_point_to_point:
            continue
        values = {"differ_in": "absence", "call": site.via.name, "location": place(site.location)}
        values["waiters"] = name_ranks(callers)
        repair = Repair(callers, "collectives", values, wins_ties=True, detail=3)
        repair.supplies = dict.fromkeys(deadlock.needs, callers)
        repair.removes = {*needs, *(need for need in deadlock.messages if not need.inside)}
        add_guard(repair, guard, site.via.name, is_extra=True)
        yield repair
