"""One launch with its wait graph: all that the facts are computed from."""

from collections.abc import Iterable
from functools import cached_property

from hangscope.analysis.graph.wait_graph import WaitGraph
from hangscope.analysis.graph.waits import Doubt, Vertex, Wait, ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import HELD, WORKING, ProcessState, Status, ranks_of
from hangscope.analysis.job.ways_out import thread_doubts
from hangscope.analysis.waiters import Waiters

MAX_CORES = 256
_JUST_ENDED = Doubt("it ended only now, and the launcher may yet end the job")
_CHILD_ALARM = Doubt("a child that is stuck by itself may be ended by an alarm or by its parent")
_SHUTDOWN = Doubt("a rank may leave a slow shutdown before the others do")


class WaitAnalysis:
    def __init__(self, launch: Launch, waiters: Waiters, waits: list[Wait]) -> None:
        """Adds to the runtimes' waits the ways out that their processes have."""
        self.launch, self.waiters = launch, waiters
        self.watched = launch.capture.window > 0
        self.held = launch.ranks_that_are(*HELD)
        self.working = launch.ranks_that_are(*WORKING)
        self._states_of_cores: dict[int, list[ProcessState]] = {}  # which most facts ask for
        for wait in waits:
            self._add_ways_out(wait)
        self.graph = WaitGraph([*waiters.waits, *waits, *self._waits_of_absent_ranks()])
        self._doubt_lone_children()

    @cached_property
    def cores(self) -> list[set[Vertex]]:
        """Of each deadlock, proved or not, the part that all the rest of it waits for."""
        cores = self.graph.cores(self.graph.deadlocked)
        if len(cores) > 1:
            cores = sorted(cores, key=lambda core: min(ranks_in(core), default=0))[:MAX_CORES]
        self._states_of_cores = {id(core): self.states_in(core) for core in cores}
        return cores

    @cached_property
    def awaited(self) -> set[Vertex]:
        """All that some rank waits for, directly or not."""
        return self.graph.beyond(self.held)

    @cached_property
    def unplaced(self) -> frozenset[int]:
        """The ranks of which it is not known where they are."""
        launch = self.launch
        stackless = ranks_of(
            launch.ranks_where(lambda s: s.lead.thread.call and s.lead.thread.stack is None)
        )
        seen = launch.ranks_that_are(Status.UNKNOWN) | stackless
        if launch.gone or not launch.unseen:
            return seen
        return launch.unseen | seen if seen else launch.unseen

    def states_in(self, vertices: Iterable[Vertex]) -> list[ProcessState]:
        """Of the ranks among them, in order."""
        if id(vertices) in self._states_of_cores:
            return self._states_of_cores[id(vertices)]
        return self.launch.states_of(ranks_in(vertices))

    def _add_ways_out(self, wait: Wait) -> None:
        waiter = self.waiters.known.get(next(iter(wait.waiters)))
        if not waiter or not wait.targets:
            return
        state = waiter.state
        wait.idle = waiter.is_idle
        wait.doubts += state.doubts
        if state.others and not wait.lock:
            wait.doubts += thread_doubts(state, waiter.thread)
        # Even a library's own thread may be the one that serves for a launcher or a helper.
        if state.rank is None and state.model.role == "launcher" and len(state.model.threads) > 1:
            wait.may_end = True

    def _doubt_lone_children(self) -> None:
        """A child is stuck for good only in a cycle with the program that started it."""
        for vertex, waiter in self.waiters.known.items():
            parent = self.launch.program_above(waiter.state) if waiter.state.rank is None else None
            wait = self.graph.wait_of(vertex)
            is_lone = parent and parent.vertex not in self.graph.beyond([vertex])
            if is_lone and wait.targets:
                wait.doubts += (_CHILD_ALARM,)

    def _waits_of_absent_ranks(self) -> list[Wait]:
        launch = self.launch
        is_shutdown = all(s.lead.meaning.leaving for s in launch.ranks.values() if s.status in HELD)
        waits = [
            Wait(launch.gone, endless=True, closed=True, doubts=(_SHUTDOWN,) if is_shutdown else ())
        ]
        # They may go on, as with no wait at all, but with one the graph holds them as one vertex.
        waits.append(Wait(frozenset() if launch.gone else launch.unseen))
        if not is_shutdown:
            ended = launch.ranks_that_are(Status.ENDED)
            waits.append(Wait(ended, endless=True, doubts=(_JUST_ENDED,)))
        return waits
