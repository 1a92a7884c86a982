"""The threads whose waits enter the graph: the ranks', and those of all that they depend on."""

from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct

from hangscope.analysis.graph.waits import Vertex, Wait, Waitpoint
from hangscope.analysis.job.classes import RankClass
from hangscope.analysis.job.states import HELD, IN_CALL, ProcessState, Status, ThreadState, ranks_of


class Waiter(Struct, eq=False, gc=False):
    """One thread, or the leading threads of a whole class of ranks."""

    vertices: Sequence[Vertex]
    states: RankClass
    thread: ThreadState
    is_idle: bool = False  # it stands by for messages, beside a lead that has a call of its own

    @property
    def vertex(self) -> Vertex:
        return self.vertices[0]

    @property
    def state(self) -> ProcessState:
        return self.states[0]

    @property
    def ranks(self) -> frozenset[int]:
        return ranks_of(self.states)


class Waiters:
    def __init__(self) -> None:
        self.known: dict[Vertex, Waiter] = {}  # by its first vertex
        self.waits: list[Wait] = []  # those that need no runtime
        self._pending: deque[Waiter] = deque()

    def pending(self) -> Iterator[Waiter]:
        """Each waiter once, including those that are added meanwhile."""
        while self._pending:
            yield self._pending.popleft()

    def add_ranks(self, alike: RankClass) -> None:
        first = alike[0]
        ranks = (first.vertex,) if len(alike) == 1 else [state.vertex for state in alike]
        callers = list(filter(_is_calling, first.others)) if first.others else None
        if callers and first.status in IN_CALL and first.may_call_from_other_threads:
            self._add_callers(first, callers)
        elif first.status in HELD:
            self._add(Waiter(ranks, alike, first.lead))
        elif first.status != Status.ENDED:
            self.waits.append(Wait(ranks))

    def vertex_of(self, state: ProcessState, thread: ThreadState | None = None) -> Vertex:
        """For a process or thread that something waits for. What it waits for in turn is added."""
        thread = thread or state.lead
        vertex = vertex_for(state, thread)
        if isinstance(vertex, Waitpoint) and vertex not in self.known:
            waiter = self.known[vertex] = Waiter((vertex,), (state,), thread)
            if thread.status == Status.BLOCKED:
                self._pending.append(waiter)
        return vertex

    def _add_callers(self, state: ProcessState, callers: list[ThreadState]) -> None:
        """The rank goes on as soon as one of its threads' calls ends."""
        vertices: list[Vertex] = []
        for thread in (state.lead, *callers):
            tid = thread.thread.tid
            vertices.append(Waitpoint("caller", (state.rank, tid), f"thread {tid} of {state.name}"))
            is_idle = thread is not state.lead and thread.meaning.kind in ("recv", "requests")
            self._add(Waiter(vertices[-1:], (state,), thread, is_idle))
        self.waits.append(Wait((state.vertex,), vertices, any_of=True, closed=True))

    def _add(self, waiter: Waiter) -> None:
        self.known[waiter.vertex] = waiter
        self._pending.append(waiter)


def _is_calling(thread: ThreadState) -> bool:
    return bool(thread.thread.call) and thread.communicates and thread.status in IN_CALL


def vertex_for(state: ProcessState, thread: ThreadState) -> Vertex:
    """A rank's lead is the rank's number. Any other thread is a point of its own."""
    if thread is state.lead:
        return state.vertex
    tid = thread.thread.tid
    return Waitpoint("thread", (state.node.host, tid), f"thread {tid} of {state.name}")
