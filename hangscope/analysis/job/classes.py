"""Classes of ranks in the same state. The waits, the graph and the groups take a class as one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from hangscope.analysis.job.states import HELD, ProcessState, Status
from hangscope.analysis.job.ways_out import thread_doubts

RankClass = Sequence[ProcessState]  # never empty; what is true of the first is true of all


class RankClasses:
    def __init__(self, states: Iterable[ProcessState]) -> None:
        self._shared: dict[Hashable, list[ProcessState]] = defaultdict(list)
        self._alone: list[ProcessState] = []
        self._by_status: dict[Status, list[int]] = defaultdict(list)
        self._sets: dict[tuple[Status, ...], frozenset[int]] = {}
        known: dict[Hashable, list[ProcessState]] = {}  # equivalent ranks share their lead
        for state in states:
            self._by_status[state.status].append(state.rank or 0)
            call = state.lead.call
            if call and call.operations:
                self._alone.append(state)
                continue
            shared_key = state.lead, state.status, state.doubts
            if (members := known.get(shared_key)) is None:
                key = _state_key(state)
                members = known[shared_key] = self._alone if key is None else self._shared[key]
            members.append(state)

    def __iter__(self) -> Iterator[RankClass]:
        yield from self._shared.values()
        yield from zip(self._alone)

    def ranks_that_are(self, statuses: Iterable[Status]) -> frozenset[int]:
        present = tuple(sorted(self._by_status.keys() & statuses))
        if present not in self._sets:
            self._sets[present] = frozenset().union(*(self._by_status[each] for each in present))
        return self._sets[present]


def _state_key(state: ProcessState) -> Hashable:
    """None for a rank whose wait is its own: for a peer, a file, a thread or a child."""
    lead, call = state.lead, state.lead.call
    if state.status in HELD:
        has_other_callers = any(other.call for other in state.others)
        if not lead.meaning.is_collective or has_other_callers or state.status == Status.BLOCKED:
            return None
    if lead.is_uninterruptible:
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
