"""What was seen of a Dask cluster: its scheduler, and the threads of its tasks and clients."""

from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.states import ProcessState, Status, ThreadState
from hangscope.analysis.runtimes.dask.frames import WaitKind, runs_task, wait_kind
from hangscope.model.capture import DaskState, DaskThread

FEW_WAKEUPS = 10


class Member(NamedTuple):
    """A thread that runs a task, or the program of a client."""

    state: ProcessState
    thread: ThreadState
    read: DaskThread | None

    @property
    def is_task(self) -> bool:
        return runs_task(self.thread.site.python)

    @property
    def name(self) -> str:
        if not self.is_task:
            return self.state.name
        return f"task {self.read.task}" if self.read and self.read.task else "a task"

    @property
    def waits_for(self) -> WaitKind | None:
        """Return what it asked of the scheduler, if it had no answer during the window."""
        thread = self.thread.thread
        # A wait wakes every ten seconds to look round, and that of as_completed far more often.
        polls = self.thread.doing.endswith("__next__")
        is_quiet = polls or thread.wakeups <= FEW_WAKEUPS + self.state.node.window
        is_still = is_quiet and thread.earlier_python_stack is None
        is_waiting = self.thread.status == Status.BLOCKED and is_still
        return wait_kind(self.thread.site.python) if is_waiting else None


class Cluster:
    def __init__(self, launch: Launch) -> None:
        states = launch.processes_where(_uses_dask)
        self.members = [member for state in states for member in _members_of(state)]
        self.tasks = [member for member in self.members if member.is_task]
        self.clients = [m for m in self.members if not m.is_task and m.waits_for]
        self._read: list[DaskState] = [s.process.dask for s in states if s.process.dask]
        schedulers = [read.scheduler for read in self._read if read.scheduler]
        self.scheduler = schedulers[0] if len(schedulers) == 1 else None
        self.is_at_work = any(map(was_seen_working, states))

    @property
    def slots(self) -> int:
        """The number of tasks that the workers which were read can run at once."""
        return sum(read.slots for read in self._read)

    @property
    def is_whole(self) -> bool:
        """Whether every worker that the scheduler has was read."""
        workers = sum(read.workers for read in self._read)
        return self.scheduler is not None and workers == self.scheduler.workers

    @property
    def not_started(self) -> int:
        """The number of tasks that could run, if a thread were free."""
        held_back = self.scheduler.queued if self.scheduler else 0
        return held_back + sum(read.ready for read in self._read)

    def holders_of(self, lock: str | None) -> list[Member]:
        return [member for member in self.members if member.read and lock in member.read.holds]


def _uses_dask(state: ProcessState) -> bool:
    return bool(state.model.dask) or any(map(_is_in_dask, state.threads))


def _members_of(state: ProcessState) -> list[Member]:
    dask = state.process.dask
    read = {thread.tid: thread for thread in dask.threads} if dask else {}
    return [
        Member(state, thread, read.get(thread.thread.tid))
        for thread in state.threads
        if not thread.site.is_service and (thread.thread.tid in read or _is_in_dask(thread))
    ]


def _is_in_dask(thread: ThreadState) -> bool:
    return runs_task(thread.site.python) or wait_kind(thread.site.python) is not None
