"""Where each member stands at a stuck collective, by the count of its calls."""

from collections.abc import Hashable
from typing import NamedTuple

from hangscope.analysis.blame.needs import NOBODY, Collective, Difference, Ranks
from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.recorded.alignment import KIND_MASK
from hangscope.analysis.recorded.differences import first_conflict_among, surplus_of
from hangscope.analysis.recorded.histories import Histories, Log, is_same, starts_request
from hangscope.analysis.recorded.wording import collective_text, group_text
from hangscope.model.capture import RecordedCall

MAX_HABITS_READ = 32


class Positions(NamedTuple):
    made_it: Ranks
    missing: Ranks
    before: Ranks  # of the missing, as is the next
    past: Ranks
    instead: Difference | None
    evidence: str


def recorded_positions(histories: Histories, call: Collective) -> Positions | None:
    """Return the positions of the members that are not inside a call, if all were recorded."""
    logs = histories.logs_on(call.group) if histories.recorded else []
    inside = [log for log in logs if not log.ranks.isdisjoint(call.inside)]
    numbers = {_number_of(histories, log, call) for log in inside}
    if len(numbers) != 1 or not (number := numbers.pop()):
        return None
    conflict = first_conflict_among(logs)
    own = inside[0].call_at(number)
    if own is None or (conflict and conflict[0] < number) or any(o.start >= number for o in logs):
        return None  # their numbers no longer mean the same

    def has_made_it(log: Log) -> bool:
        theirs = log.call_at(number)
        return theirs is not None and not (theirs ^ own) & KIND_MASK

    absent = [log for log in logs if not has_made_it(log)]
    missing = _ranks_of(absent) - call.inside
    made_it = _ranks_of(logs) - missing - call.inside
    behind = sorted(_ranks_of([log for log in absent if log.call_at(number) is None]))
    habits = {rank: _has_passed(histories, rank, call) for rank in behind[:MAX_HABITS_READ]}
    before = frozenset(rank for rank, has_passed in habits.items() if has_passed is False)
    skipped = frozenset(rank for rank, has_passed in habits.items() if has_passed)
    gone_on = [log for log in absent if log.completed >= number]
    named = call.thread.group if is_same(call.thread.group, call.group) else call.group
    evidence = f"{call.label} is collective {number:,} on {group_text(named)}"
    if skipped:
        evidence += f", which {name_ranks(skipped)} made before this point in the last round"
    elif made_it and missing:
        evidence += f", and {name_ranks(made_it)} made it"
    instead = _instead(histories, call, inside[0], gone_on[0], number) if gone_on else None
    past = skipped | _ranks_of(gone_on)
    return Positions(
        made_it, missing, before, past, instead, evidence if skipped or made_it else ""
    )


def _ranks_of(logs: list[Log]) -> Ranks:
    return NOBODY.union(*(log.ranks for log in logs))


def _number_of(histories: Histories, log: Log, call: Collective) -> int | None:
    if not call.is_nonblocking:
        return log.count if log.is_inside else None
    # With several under way, nothing tells which request is which.
    pending = [op for op in call.thread.operations if op.collective]
    last = log.call_at(log.count)
    name = "" if last is None else histories.line_of(last).name
    is_it = starts_request(name) and call.name in (None, name) and len(pending) == 1
    earlier = log.call_at(log.count - 1)
    follows_another = earlier is not None and starts_request(histories.line_of(earlier).name)
    return log.count if is_it and not follows_another else None


def _instead(
    histories: Histories, call: Collective, inside: Log, other: Log, number: int
) -> Difference | None:
    """Return the call that some ranks have finished in its place, unless that is a later one."""
    theirs, their_next = other.call_at(number), other.call_at(number + 1)
    if theirs is None:
        return None
    name = histories.line_of(theirs).name
    evidence = f"{name_ranks(other.ranks)} called {collective_text(histories, theirs)}"
    if name == call.name and histories.line_of(theirs) == histories.line_of(inside.calls[-1]):
        return Difference("root", f"{call.label} with different roots", evidence)
    # A call that the others make next shows that this one was left out, and not replaced.
    logs = histories.logs_on(call.group)
    later = {log.call_at(number + 1) for log in logs if log is not other} - {None}
    if theirs in later or their_next not in later or surplus_of(inside, other):
        return None
    return Difference("call", f"{call.text} and {name}", evidence)


def _has_passed(histories: Histories, rank: int, call: Collective) -> bool | None:
    """Say whether a rank left a collective out of this round of its loop, by the round before.

    False means that it has done all as it did then, and None that nothing can be said.
    """
    recent = histories.of(rank).recent
    keys = list(map(_key, recent))
    ends = [at + 1 for at, key in enumerate(keys) if key == keys[-1]][-3:]
    if len(ends) < 3 or not histories.launch.ranks[rank].lead.operations or not recent[-1].kind:
        return None
    usual, now = keys[ends[0] : ends[1]], keys[ends[1] :]
    its = [
        at
        for at, each in enumerate(recent[ends[0] : ends[1]])
        if each.name == call.name and is_same(histories.group_of(rank, each), call.group)
    ]
    if its and now == usual:
        return False
    return True if any(now == usual[:at] + usual[at + 1 :] for at in its) else None


def _key(call: RecordedCall) -> Hashable:
    """Leaves the tag out, which often counts the rounds."""
    return call.name, call.stack, call.communicator, call.kind, call.kind and call.peer
