"""Deadlocks over the lock of a one-sided window."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import name_ranks, whereabouts
from hangscope.analysis.wait_analysis import WaitAnalysis


def window_facts(analysis: WaitAnalysis, core: set[Vertex]) -> Iterator[Fact]:
    states = analysis.states_in(core)
    lockers = [state for state in states if state.lead.meaning.needs_lock]
    candidates = [state for state in states if not state.lead.meaning.needs_lock]
    if not lockers or not candidates:
        return
    holders = ranks_of(state for state in candidates if state.process.holds_window_lock)
    suspects = holders or ranks_of(candidates if len(candidates) == 1 else [])
    evidence = whereabouts(states)
    if holders:
        evidence.append(f"{name_ranks(holders)}: the library says a window is still locked")
    values = {"pattern": "window", "waiters": name_ranks(ranks_of(lockers))}
    values["holder"] = (
        name_ranks(suspects) if suspects else f"one of {name_ranks(ranks_of(candidates))}"
    )
    values["lock_seen"] = "yes" if holders else "no"
    yield Fact(
        "messages",
        states,
        suspects,
        evidence,
        values,
        waiters=core,
        blame_is_certain=bool(suspects),
    )
