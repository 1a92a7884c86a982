"""Which members of a communicator got out of step, at which line, and how long ago."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from hangscope.analysis.recorded.alignment import KIND_BITS, Shift, find_shift, first_conflict
from hangscope.analysis.recorded.histories import Histories, Log
from hangscope.model.capture import Communicator

MAX_COMPARED_CALLS = 2_000_000
USUAL_TIMES = 3  # that a step from one line to the next was taken, for it to be the usual one


@dataclass(frozen=True)
class Surplus:
    """The collectives that one log has and another lacks."""

    longer: Log
    shorter: Log
    lines: tuple[int, ...]
    times: int
    number: int | None  # of the first of them; None if it lies before all that the logs hold
    is_sure: bool
    has_conflict: bool  # different kinds of call face each other
    odd_one: Log | None  # the side that did here what neither did at any other time

    @property
    def latest_number(self) -> int:
        """The last place at which the two can have parted."""
        return self.number or max(self.longer.start, self.shorter.start)


@dataclass(frozen=True)
class Divergence:
    """A communicator whose members fall into two sides, of which one has made more collectives."""

    group: Communicator
    surplus: Surplus  # the earliest
    longer: frozenset[int]
    shorter: frozenset[int]
    is_alike: bool  # all the ranks that differ from the commonest log do so at the same call
    commonest: Log


def divergence_on(histories: Histories, group: Communicator) -> Divergence | None:
    """Return how the members got out of step, if that lies behind them and explains their wait."""
    logs = histories.logs_on(group)
    if len(logs) < 2 or sum(len(log.calls) for log in logs) > MAX_COMPARED_CALLS:
        return None
    commonest = logs[0]
    found = {log: surplus for log in logs[1:] if (surplus := surplus_of(commonest, log))}
    if len({(each.longer is commonest, each.lines) for each in found.values()}) != 1:
        return None
    first = min(found.values(), key=lambda each: each.latest_number)
    if any(log.completed < first.latest_number for log in logs):
        return None  # somebody still waits at that very call, and the positions tell the rest
    # Put back into step, the rank that is furthest behind must wait in a call that all have made.
    sign = 1 if first.longer is commonest else -1
    counts = {
        log: log.count + sign * found[log].times if log in found else log.count for log in logs
    }
    if not any(log.is_inside and counts[log] == min(counts.values()) for log in logs):
        return None
    if not any(each.has_conflict for each in found.values()) and _has_outlasted_messages(
        histories, first
    ):
        return None
    differing = frozenset().union(*(log.ranks for log in found))
    rest = frozenset().union(*(log.ranks for log in logs)) - differing
    longer, shorter = (rest, differing) if sign > 0 else (differing, rest)
    is_alike = len({each.number for each in found.values()}) == 1
    return Divergence(group, first, longer, shorter, is_alike, commonest)


def first_conflict_among(logs: list[Log]) -> tuple[int, Log] | None:
    """Return the number of the first call on which a log disagrees in kind with the longest one."""
    longest, conflicts = max(logs, key=lambda log: log.start + len(log.calls)), []
    for log in logs:
        start = max(log.start, longest.start)
        if (at := first_conflict(longest.since(start), log.since(start))) is not None:
            conflicts.append((start + at + 1, log))
    return min(conflicts, key=lambda conflict: conflict[0], default=None)


def surplus_of(ours: Log, theirs: Log) -> Surplus | None:
    start = max(ours.start, theirs.start)
    calls = ours.since(start), theirs.since(start)
    shift = find_shift(*calls)
    if not shift:
        return None
    longer, shorter = (ours, theirs) if shift.is_ours else (theirs, ours)
    has_conflict = first_conflict(*calls) is not None
    lines = tuple(call >> KIND_BITS for call in shift.calls)
    if start and len(lines) == shift.times:
        counted = _counted_surplus(longer, shorter, start, shift)
        if counted != Counter(lines) or not shift.place:
            return _old_surplus(longer, shorter, counted, shift, has_conflict)
    odd_one = _odd_one(longer, shorter, start + shift.place) if len(lines) == shift.times else None
    # A fault that recurs may have begun before all that the logs hold.
    number = start + shift.place + 1
    is_sure = shift.is_sure and (not start or len(lines) == shift.times)
    return Surplus(longer, shorter, lines, shift.times, number, is_sure, has_conflict, odd_one)


def _counted_surplus(longer: Log, shorter: Log, start: int, shift: Shift) -> Counter[int]:
    """Return how many more calls `longer` has made at each line, by the totals of the whole run."""
    ours, theirs = longer.since(start)[shift.times :], shorter.since(start)
    common = min(len(ours), len(theirs))
    counts: Counter[int] = Counter()
    for log, beyond, sign in ((longer, ours[common:], 1), (shorter, theirs[common:], -1)):
        for line in log.totals:
            counts[line] += sign * log.total_of(line)
        for line in (call >> KIND_BITS for call in beyond):
            counts[line] -= sign * (line in log.totals)
    # Lines that began together stand for each other, as the root's and the others' broadcast do.
    theirs_by_first = {total.first: line for line, total in shorter.totals.items()}
    for line, total in longer.totals.items():
        other = theirs_by_first.get(total.first, line)
        if line not in shorter.totals and other not in longer.totals:
            counts[line] += counts.pop(other, 0)
    return Counter({line: count for line, count in counts.items() if count})


def _old_surplus(
    longer: Log, shorter: Log, counted: Counter[int], shift: Shift, has_conflict: bool
) -> Surplus | None:
    """Return a surplus that only the totals still show."""
    if not counted or min(counted.values()) < 0 or counted.total() != shift.times:
        return None
    lines = tuple(sorted(counted, key=lambda line: longer.totals[line].first or 0))
    is_own_line = lines[0] not in shorter.totals
    number = longer.totals[lines[0]].first if is_own_line else None
    return Surplus(longer, shorter, lines, shift.times, number, True, has_conflict, None)


def _odd_one(longer: Log, shorter: Log, before: int) -> Log | None:
    """Return the side whose step into the call after `before` was its only one of the kind."""
    times = []
    for log in (longer, shorter):
        step = log.call_at(before), log.call_at(before + 1)
        times.append(sum(map(step.__eq__, pairwise(log.calls))))
    if min(times) > 1 or max(times) < USUAL_TIMES:
        return None
    return longer if times[0] < times[1] else shorter


def _has_outlasted_messages(histories: Histories, surplus: Surplus) -> bool:
    """Say whether the side that now waits for a message has exchanged others since the difference.

    Out of step, it would have been stuck at those already. So the two lines more likely belong
    together, and the fault lies with the message.
    """
    recent = histories.of(min(surplus.shorter.ranks)).recent
    kinds = "".join("m" if call.kind else "c" for call in recent).rstrip("m")
    since_last_message = len(kinds) - len(kinds.rstrip("c"))
    return "m" in kinds and surplus.shorter.count - surplus.latest_number >= since_last_message
