"""The repairs of an earlier difference: one side drops some calls, or the other makes them."""

from collections.abc import Iterator

from hangscope.analysis.blame.needs import Deadlock
from hangscope.analysis.blame.repairs import Repair
from hangscope.analysis.job.wording import Whereabouts, listed, name_ranks, plural
from hangscope.analysis.recorded.differences import Divergence, divergence_on
from hangscope.analysis.recorded.histories import Histories
from hangscope.analysis.recorded.wording import (
    around_difference,
    collective_text,
    group_text,
    line_location,
    line_path,
    line_place,
)

MAX_GROUPS = 8


def history_repairs(deadlock: Deadlock, histories: Histories) -> list[Repair]:
    """Return the repairs that put the members of a stuck collective back into step."""
    groups = list(dict.fromkeys(call.thread.group for call in deadlock.collectives))
    groups += [call.group for call in deadlock.collectives if call.is_nonblocking]
    for group in groups[:MAX_GROUPS] if histories.recorded else ():
        if divergence := divergence_on(histories, group):
            return list(_repairs_of(deadlock, histories, divergence))
    return []


def _repairs_of(
    deadlock: Deadlock, histories: Histories, divergence: Divergence
) -> Iterator[Repair]:
    surplus = divergence.surplus
    sides = [(divergence.longer, surplus.longer), (divergence.shorter, surplus.shorter)]
    for how, (own, other) in (("more", sides), ("fewer", sides[::-1])):
        (culprits, log), (rest, theirs) = own, other
        if log is divergence.commonest and not divergence.is_alike:
            continue
        names = listed((histories.lines[line].name for line in surplus.lines), " and ")
        calls = f"{surplus.times} calls of {names}" if surplus.times > 1 else f"one {names}"
        values = {
            "differ_in": "history",
            "recorded": how,
            "recorded_side": name_ranks(culprits),
            "other_side": "the others" if len(rest) > len(culprits) else name_ranks(rest),
            "recorded_calls": calls,
            "earlier_call": names,
            "earlier_location": line_place(histories, surplus.lines[0]),
            "ago": _ago(divergence),
        }
        repair = Repair(culprits, "collectives", values, _evidence(histories, divergence))
        repair.removes, repair.is_from_history = set(deadlock.needs), True
        repair.wins_ties = log is surplus.odd_one
        # With no majority, habit is all that speaks for one side.
        is_plain = surplus.is_sure and surplus.has_conflict and len(rest) > len(culprits)
        repair.is_indirect = not is_plain
        number = surplus.number or 0
        repair.history = around_difference(histories, divergence.group, [log, theirs], number)
        repair.history.location = line_location(histories, surplus.lines[0])
        yield repair


def _ago(divergence: Divergence) -> str:
    surplus = divergence.surplus
    since = max(surplus.longer.count, surplus.shorter.count) - surplus.latest_number
    amount = f"{since:,} {plural('collective', since)}"
    if surplus.number is None:
        return f"over {amount}"
    return f"starting {amount}" if surplus.times > len(surplus.lines) else amount


def _evidence(histories: Histories, divergence: Divergence) -> list[str]:
    surplus, on = divergence.surplus, group_text(divergence.group)
    longer, shorter = name_ranks(surplus.longer.ranks), name_ranks(surplus.shorter.ranks)
    line = surplus.lines[0]
    call = f"{histories.lines[line].name} at {line_path(histories, line)}"
    theirs = collective_text(histories, surplus.shorter.call_at(surplus.number or 0))
    if theirs:
        return [
            f"first difference: collective {surplus.number:,} on {on}",
            f"there {longer} called {call}",
            Whereabouts(f"there {shorter} called {theirs}"),
        ]
    more, fewer = surplus.longer.total_of(line), surplus.shorter.total_of(line)
    counts = f"{more:,} on {longer}, and {fewer:,} on {shorter}"
    return [f"the history no longer holds the difference. Calls of {call}: {counts}"]
