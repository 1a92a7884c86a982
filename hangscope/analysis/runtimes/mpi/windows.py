"""What is wrong where ranks wait in one-sided calls."""

from collections.abc import Iterator

from hangscope.analysis.facts.deadlocks import common_to_all
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ranks_of, where
from hangscope.analysis.job.wording import MAX_LISTED, name_ranks, whereabouts
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.mpi.window_waits import WindowWaits
from hangscope.analysis.wait_analysis import WaitAnalysis


def window_facts(analysis: WaitAnalysis, windows: WindowWaits, core: set[Vertex]) -> Iterator[Fact]:
    """Yield the fact of a deadlock that has a one-sided call in it."""
    if fact := _epochs(analysis, windows, core) or _held_lock(analysis, windows, core):
        yield fact


def idle_target_facts(analysis: WaitAnalysis, windows: WindowWaits) -> Iterator[Fact]:
    """Yield a fact if one-sided calls wait for targets that are outside MPI, and no lock is known
    to be held.
    """
    if not windows.idle_targets:
        return
    origins = [waiter.state for waiter in windows.idle_targets]
    targets = analysis.states_in(frozenset().union(*windows.idle_targets.values()))
    values = {"pattern": "no-progress", "waiters": name_ranks(ranks_of(origins))}
    values |= {
        "call": origins[0].lead.doing,
        "other_location": place(origins[0].lead.site.location),
    }
    fact = Fact("messages", targets, ranks_of(targets), whereabouts(targets + origins), values)
    fact.waiters = ranks_of(origins)
    others = analysis.states_in(analysis.launch.everyone - ranks_of(origins))
    if not all(map(_holds_no_lock, others)):
        fact.confidence = "medium"
        fact.evidence.append("not every rank's locks were read, so one may be holding the window")
    yield fact


def _holds_no_lock(state: ProcessState) -> bool:
    library = library_of(state)
    was_read = bool(library.windows) and all(window.locked == () for window in library.windows)
    return _never_locked(state) or (was_read and "MPI_Win_lock_all" not in library.called)


def _never_locked(state: ProcessState) -> bool:
    library = library_of(state)
    return "MPI_Win_lock" in library.never_called and "MPI_Win_lock_all" not in library.called


def _epochs(analysis: WaitAnalysis, windows: WindowWaits, core: set[Vertex]) -> Fact | None:
    """Return a fact if a post and a start do not each name the other's rank."""
    pairs = [
        (waiter.state, other)
        for waiter, others in windows.not_facing.items()
        if waiter.vertex in analysis.graph.deadlocked
        for other in sorted(others)
    ]
    absent = analysis.states_in(other for _, other in pairs)
    in_epoch = ranks_of(state for state, _ in pairs)
    if in_epoch.isdisjoint(core) or _are_held_before(analysis, absent, in_epoch):
        return None
    subjects = analysis.states_in(core)
    evidence = whereabouts(subjects)
    for state, other in pairs[:MAX_LISTED]:
        if state.lead.doing == "MPI_Win_wait":
            evidence.append(f"{state.name} has posted to rank {other}, which is not accessing it")
        else:
            evidence.append(f"{state.name} has started on rank {other}, which has not posted to it")
    culprits = common_to_all([(state.rank or 0, other) for state, other in pairs])
    first = pairs[0][0]
    values = {"pattern": "epochs", "waiters": name_ranks(in_epoch)}
    values |= {"call": first.lead.doing, "location": place(first.lead.site.location)}
    fact = Fact("messages", subjects, culprits, evidence, values, waiters=core)
    # Of the origins that a target waits for, some may have come and gone.
    is_exact = all(len(windows.not_facing[w]) <= 1 for w in windows.not_facing)
    # One that waits for a message, or in a call that others have left, may be held up by a third.
    calls = [state.lead.meaning for state in absent]
    is_exact &= all(
        call.kind == "window" or (call.is_collective and not call.rooted) for call in calls
    )
    fact.confidence = "high" if is_exact and len(culprits) <= 2 else "medium"
    return fact


def _are_held_before(
    analysis: WaitAnalysis, absent: list[ProcessState], in_epoch: frozenset[int]
) -> bool:
    """Say whether another fault more likely keeps these ranks from their epoch."""
    libraries = Libraries(analysis.launch)

    def is_held(state: ProcessState) -> bool:
        if state.lead.meaning.rooted:  # which those in the epoch may have made and left
            return libraries.that_called(state.lead.doing, in_epoch) == in_epoch
        return bool(state.lead.operations)

    return all(map(is_held, absent))


def _held_lock(analysis: WaitAnalysis, windows: WindowWaits, core: set[Vertex]) -> Fact | None:
    states = analysis.states_in(core)
    lockers = where(states, lambda state: state.lead.meaning.needs_lock)
    if not lockers:
        return None
    candidates = [s for s in states if not s.lead.meaning.needs_lock and not _never_locked(s)]
    known = (ranks for waiter, ranks in windows.holders.items() if waiter.vertex in core)
    holders = frozenset().union(*known) & ranks_of(states)
    holders = holders or ranks_of(state for state in candidates if state.model.holds_window_lock)
    if not candidates and not holders:
        return None
    suspects = holders or ranks_of(candidates if len(candidates) == 1 else [])
    evidence = whereabouts(states)
    if holders:
        evidence.append(f"{name_ranks(holders)}: the library says a window is still locked")
    values = {"pattern": "window", "waiters": name_ranks(ranks_of(lockers))}
    values["holder"] = (
        name_ranks(suspects) if suspects else f"one of {name_ranks(ranks_of(candidates))}"
    )
    values["lock_seen"] = "no" if not holders else "yes" if candidates else "cycle"
    fact = Fact("messages", states, suspects, evidence, values, waiters=core)
    fact.blame_is_certain = bool(suspects)
    return fact
