"""The waits of one-sided calls: for a lock's holder, a target's progress, or the other side of an
epoch that MPI_Win_post and MPI_Win_start open."""

from collections import defaultdict
from functools import cached_property

from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import IDLING, ProcessState, Status
from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import Window

_ACCESS_CALLS = ("MPI_Win_start", "MPI_Win_complete")
_OUTSIDE = (Status.COMPUTING, *IDLING, Status.BLOCKED)


class WindowWaits:
    """Takes the calls whose partners were read. Each dictionary gives them for some waiters."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.waits: list[Wait] = []
        self._awaited: dict[ProcessState, tuple[frozenset[int], str]] = {}
        self.holders: dict[Waiter, frozenset[int]] = {}
        self.idle_targets: dict[Waiter, frozenset[int]] = {}
        self.not_facing: dict[Waiter, frozenset[int]] = {}

    def take(self, waiter: Waiter) -> bool:
        state, thread = waiter.state, waiter.thread
        targets = frozenset((thread.call and thread.call.targets) or ())
        if thread.doing == "MPI_Win_wait" and targets:
            # It is not known which of them have completed their access.
            self.not_facing[waiter] = frozenset(r for r in targets if not self._accesses(r, state))
            awaited, action = targets, "call MPI_Win_complete"
        elif accessed := accessed_by(state):
            unposted = frozenset(r for r in accessed if state.rank not in self._posted_to(r, state))
            self.not_facing[waiter] = unposted
            # A post from outside its group upsets the count that the MPICH family waits on.
            awaited = unposted | (self._posters.get(state.rank, frozenset()) - accessed)
            action = "call MPI_Win_post"
        elif thread.meaning.needs_lock and (holders := self._holders(state, targets)):
            awaited = self.holders[waiter] = holders
            action = "unlock the window"
        elif thread.meaning.needs_lock and (idle := self._outside_mpi(targets - {state.rank})):
            awaited = self.idle_targets[waiter] = idle
            action = "call MPI"
        else:
            return False
        self.waits.append(Wait(waiter.vertices, awaited, any_of=True, closed=True))
        self._awaited[state] = self.not_facing.get(waiter) or awaited, action
        return True

    def awaited_text(self, states: list[ProcessState]) -> str | None:
        """Return words such as `rank 2 to call MPI_Win_post`, for ranks whose calls were taken."""
        found = [self._awaited[state] for state in states if state in self._awaited]
        ranks = frozenset().union(*(ranks for ranks, _ in found))
        return f"{name_ranks(ranks)} to {found[0][1]}" if ranks else None

    def _accesses(self, origin: int, target: ProcessState) -> bool:
        state = self._launch.ranks.get(origin)
        return state is not None and target.rank in accessed_by(state)

    def _posted_to(self, target: int, origin: ProcessState) -> set[int]:
        windows = _windows_like(self._launch.ranks.get(target), origin.lead.group.members)
        return {rank for window in windows for rank in window.posted or ()}

    @cached_property
    def _posters(self) -> dict[int | None, frozenset[int]]:
        posters: dict[int | None, frozenset[int]] = defaultdict(frozenset)
        for rank, state in self._launch.ranks.items():
            windows = library_of(state).windows
            for origin in (windows[0].posted or ()) if len(windows) == 1 else ():
                posters[origin] |= {rank}
        return posters

    @cached_property
    def _locks(self) -> list[tuple[ProcessState, set[int]]]:
        """Return each rank that holds locks, with their targets, but not the one that it is waiting
        for.
        """
        locks = []
        for state in self._launch.ranks.values():
            locked = {rank for window in library_of(state).windows for rank in window.locked or ()}
            if state.lead.meaning.needs_lock and state.lead.call:
                locked -= set(state.lead.call.targets or locked)
            if locked:
                locks.append((state, locked))
        return locks

    def _holders(self, waiting: ProcessState, targets: frozenset[int]) -> frozenset[int]:
        return frozenset(
            state.rank or 0
            for state, locked in self._locks
            if state is not waiting and (not targets or locked & targets)
        )

    def _outside_mpi(self, targets: frozenset[int | None]) -> frozenset[int]:
        states = self._launch.states_of(rank for rank in targets if rank is not None)
        return frozenset(s.rank or 0 for s in states if s.status in _OUTSIDE and not s.lead.call)


def accessed_by(state: ProcessState) -> frozenset[int]:
    """Return the group of the access epoch that a rank's call belongs to.

    Empty for any other call.
    """
    lead = state.lead
    if lead.doing in _ACCESS_CALLS:
        return frozenset((lead.call and lead.call.targets) or ())
    windows = _windows_like(state, lead.group.members) if lead.meaning.needs_lock else []
    return frozenset(windows[0].started or ()) if len(windows) == 1 else frozenset()


def _windows_like(state: ProcessState | None, members: str | None) -> list[Window]:
    """Return a rank's windows that have these members. A window has no identity but its members."""
    windows = library_of(state).windows
    return [w for w in windows if state and state.communicator(w.communicator).members == members]
