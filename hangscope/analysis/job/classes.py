"""Classes of ranks in the same state. The waits, the graph and the groups take a class as one."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from hangscope.analysis.job.states import HELD, ProcessState, Status
from hangscope.analysis.job.ways_out import thread_doubts

RankClass = Sequence[ProcessState]  # never empty; what is true of the first is true of all


class RankClasses:
    """Filled one rank at a time, as the nodes stream past."""

    def __init__(self) -> None:
        self._shared: dict[Hashable, dict[ProcessState, None]] = {}
        self._alone: dict[ProcessState, None] = {}

    def __iter__(self) -> Iterator[RankClass]:
        yield from (list(states) for states in self._shared.values() if states)
        yield from ((state,) for state in self._alone)

    def add(self, state: ProcessState) -> None:
        self._place_of(state)[state] = None

    def change_status(self, state: ProcessState, status: Status) -> None:
        """Moves a rank to the class of its new status."""
        del self._place_of(state)[state]
        state.status = status
        self.add(state)

    def _place_of(self, state: ProcessState) -> dict[ProcessState, None]:
        key = _state_key(state)
        return self._alone if key is None else self._shared.setdefault(key, {})


def _state_key(state: ProcessState) -> Hashable:
    """None for a rank whose wait is its own: for a peer, a file, a thread or a child."""
    lead, call = state.lead, state.lead.call
    if state.status in HELD:
        has_other_callers = any(other.call for other in state.others)
        if not lead.meaning.is_collective or has_other_callers or state.status == Status.BLOCKED:
            return None
    if lead.is_uninterruptible or (call and call.operations):
        return None
    return (
        state.status,
        lead.status,
        lead.doing,
        lead.site.location,
        call and replace(call, communicator=None),  # an index means nothing on another node
        lead.group,
        state.doubts,
        thread_doubts(state, lead) if state.others else (),
    )
