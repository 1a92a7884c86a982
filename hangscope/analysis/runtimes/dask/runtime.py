"""Waits for a Dask cluster. Each is open, since a worker or a client can always join."""

from collections.abc import Iterator
from dataclasses import replace

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IDLING, WORKING, ProcessState, Status, ThreadState
from hangscope.analysis.job.wording import listed
from hangscope.analysis.runtimes.dask.cluster import Cluster, Member
from hangscope.analysis.runtimes.dask.facts import dask_facts
from hangscope.analysis.runtimes.dask.frames import DaskFrames, runs_task, wait_kind
from hangscope.analysis.runtimes.runtime import Runtime, TaskRow
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters, vertex_for
from hangscope.model.frames.event_loops import runs_dasks_loop

BUSY_LOOP_SHARE = 0.5  # of a CPU
HEARTBEAT_BYTES_A_SECOND = 256 << 10


class Dask(Runtime):
    frames = DaskFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """A worker is at work if its tasks are, whatever its own event loop does."""
        for state in launch.processes_where(lambda s: s.model.dask or _only_attends(s.lead)):
            _restore_files(state)
            if state.model.dask and state.model.dask.advanced:
                launch.change_status(state, Status.COMPUTING)
            elif _only_attends(state.lead) and state.status in (*WORKING, *IDLING):
                _discount_heartbeats(launch, state)
        return launch

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._cluster = Cluster(launch)
        self._waits: list[Wait] = []

    def take(self, waiter: Waiter) -> bool:
        kind = wait_kind(waiter.thread.site.python)
        if not kind or waiter.thread.status != Status.BLOCKED:
            return False
        # Following a client's wait to the running tasks brings their own waits into the graph.
        is_client = any(client.thread is waiter.thread for client in self._cluster.clients)
        tasks = self._cluster.tasks if is_client and kind == "results" else []
        targets = [self.waiters.vertex_of(task.state, task.thread) for task in tasks]
        wait = Wait(waiter.vertices, targets, any_of=True, may_end=True, label="Dask's tasks")
        self._waits.append(wait)
        return True

    def waits(self) -> list[Wait]:
        return self._waits

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        return dask_facts(self._cluster)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        own = (member for member in self._cluster.members if member.thread is states[0].lead)
        return next(map(self._awaited_text, own), None)

    def task_rows(self, analysis: WaitAnalysis) -> Iterator[TaskRow]:
        for task in self._cluster.tasks:
            name = (task.read and task.read.task) or f"in pid {task.state.pid}"
            thread, vertex = task.thread, vertex_for(task.state, task.thread)
            awaited = self._awaited_text(task) or analysis.graph.wait_of(vertex).label
            yield TaskRow(name, thread.doing, thread.site.location, awaited, vertex)

    def _awaited_text(self, member: Member) -> str:
        kind, name = wait_kind(member.thread.site.python), member.read and member.read.awaits
        if kind == "results":
            return "(its workers are at work)" if self._cluster.is_at_work else "results of tasks"
        if kind == "lock" and name:
            holders = listed((holder.name for holder in self._cluster.holders_of(name)), most=2)
            return f"the lock `{name}`" + (f", held by {holders}" if holders else "")
        return (f"`{name}`" if name else "the scheduler") if kind else ""


def _only_attends(thread: ThreadState) -> bool:
    """Return whether a thread runs a loop of Dask's, or waits for one."""
    native, python = thread.site.native, thread.site.python
    return runs_dasks_loop(native, python) or wait_kind(python) is not None


def _discount_heartbeats(launch: Launch, state: ProcessState) -> None:
    """Heartbeats and statistics keep the loop awake. Moving or spilling data takes far more."""
    window = state.node.window
    moved = sum(file.tcp.moved for file in state.process.files if file.tcp)
    has_busy_loop = state.lead.thread.cpu_ms > BUSY_LOOP_SHARE * 1000 * window
    has_busy_task = any(runs_task(t.site.python) and t.thread.worked for t in state.others)
    if not (has_busy_loop or has_busy_task or moved > HEARTBEAT_BYTES_A_SECOND * window):
        state.own_lead().status = Status.BLOCKED
        launch.change_status(state, Status.BLOCKED)


def _restore_files(state: ProcessState) -> None:
    """The stack of a task that was pickled has no name for its file."""
    frames = {t.tid: t.frame for t in state.process.dask.threads} if state.process.dask else {}
    for thread in state.threads:
        frame, location = frames.get(thread.thread.tid), thread.site.location
        if frame and location and frame.line == location.line and frame.file != location.file:
            thread.site = replace(thread.site, location=frame)
