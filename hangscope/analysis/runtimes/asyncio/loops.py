"""One event loop's tasks as vertices of the wait graph, and words for what they await."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from hangscope.analysis.graph.waits import Doubt, Vertex, Wait, Waitpoint
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, Status, ThreadState
from hangscope.analysis.job.ways_out import HANDLER, OTHER_THREAD, could_act, may_await_a_signal
from hangscope.analysis.job.wording import listed
from hangscope.analysis.waiters import vertex_for
from hangscope.model.capture import AsyncTask, EventLoop

LOOP_WAIT = "event loop"
_TIMER_OR_INPUT = Doubt("the loop has a timer or a connection, which could cancel or serve a task")
_LEFT_OUT = Doubt("the loop has more tasks than were read")
_STANDS_BY = Doubt("an empty queue is also how a program stands by until Ctrl-C")
_OBJECTS = {
    "Queue.put": "room in the queue",
    "Queue.get": "an item from the queue",
    "Queue.join": "task_done on the queue",
}


@dataclass
class Loop:
    state: ProcessState
    thread: ThreadState
    read: EventLoop

    @cached_property
    def vertex(self) -> Vertex:
        return vertex_for(self.state, self.thread)

    @cached_property
    def points(self) -> list[Waitpoint]:
        owner = self.state.node.host, self.thread.thread.tid
        tasks = enumerate(self.read.tasks)
        return [Waitpoint("task", (*owner, at), f"task {task.name}") for at, task in tasks]

    @property
    def is_between_tasks(self) -> bool:
        return self.thread.site.wait_name == LOOP_WAIT and self.thread.status == Status.BLOCKED

    @property
    def serves_connections(self) -> bool:
        return any(file.tcp and file.tcp.state == "LISTEN" for file in self.state.process.files)

    @cached_property
    def ways_out(self) -> tuple[Doubt, ...]:
        """Return all that could make a task run again, beside another task."""
        others = (thread for thread in self.state.threads if thread is not self.thread)
        holds = {
            # Only a wait with no timeout, on nothing but its own descriptors, has no partners.
            _TIMER_OR_INPUT: self.thread.thread.partners != (),
            OTHER_THREAD: any(could_act(t) and not t.thread.only_reports for t in others),
            HANDLER: may_await_a_signal(self.state),
            _LEFT_OUT: bool(self.read.left_out),
        }
        return tuple(doubt for doubt, is_so in holds.items() if is_so)

    @cached_property
    def cycle(self) -> list[int]:
        """Return the tasks that wait for each other, through locks and awaits that were read."""
        tasks = self.read.tasks
        stuck = {at for at, task in enumerate(tasks) if task.awaits and task.failed is None}
        while free := {at for at in stuck if not _is_held_by(tasks[at], stuck)}:
            stuck -= free
        graph = nx.DiGraph((at, to) for at in stuck for to in tasks[at].awaits if to in stuck)
        cycles = (
            component
            for component in nx.strongly_connected_components(graph)
            if len(component) > 1 or graph.has_edge(min(component), min(component))
        )
        return sorted(at for component in cycles for at in component)

    @cached_property
    def bereft(self) -> list[int]:
        """Return the tasks that wait on what a failed task used, and no live one attends to."""
        tasks = self.read.tasks
        return [
            at
            for at, task in enumerate(tasks)
            if task.failed is not None and task.failed < len(self.read.failed)
            # A server's consumers rightly wait, although one of its handlers has failed.
            if task.kind == "room" or not self.serves_connections
            if not self.ways_out or all(self._only_awaits_tasks(user) for user in task.awaits)
        ]

    @cached_property
    def unserved(self) -> list[int]:
        """Return the tasks at a lock or a queue, in a loop that nothing can wake."""
        kinds = ("lock", "room", "item") if not self.ways_out else ()
        found = [at for at, task in enumerate(self.read.tasks) if task.kind in kinds]
        return sorted(found, key=lambda at: kinds.index(self.read.tasks[at].kind))

    @property
    def has_fault(self) -> bool:
        return self.is_between_tasks and bool(self.cycle or self.bereft or self.unserved)

    def waits(self) -> Iterator[Wait]:
        """Yield the wait of the loop's thread, and those of its tasks."""
        doubts, tasks = self.ways_out, self.read.tasks
        if not (self.cycle or self.bereft) and tasks[self.unserved[0]].kind == "item":
            doubts += (_STANDS_BY,)
        label = "its own tasks"
        yield Wait([self.vertex], self.points, any_of=True, closed=True, doubts=doubts, label=label)
        for at, (point, task) in enumerate(zip(self.points, tasks, strict=True)):
            targets = [self.points[to] for to in task.awaits if to < len(tasks)]
            if targets and task.failed is None:
                yield Wait([point], targets, task.any_of, closed=True, doubts=doubts)
            elif not self.ways_out or at in self.bereft:
                yield Wait([point], endless=True, closed=True, doubts=doubts)

    def awaited_text(self, task: AsyncTask) -> str:
        """Return a phrase such as `the lock `index`, held by task writer`."""
        names = listed((self.name_at(at) for at in task.awaits), most=2)
        if task.kind == "tasks":
            return names
        if task.kind in ("running", "ready"):
            return "(it is running)" if task.kind == "running" else "its turn on the loop"
        if task.kind == "other":
            return task.call
        what = _OBJECTS.get(task.call) or f"the {(task.call or 'Future').partition('.')[0].lower()}"
        what = f"{what} `{task.variable}`" if task.variable else what.replace("the ", "some ")
        return f"{what}, held by {names}" if task.kind == "lock" and names else what

    def name_at(self, at: int) -> str:
        return self.points[at].label if at < len(self.points) else "a task"

    def line_about(self, at: int) -> str:
        task = self.read.tasks[at]
        where = f" at {place(task.frame)}" if task.frame else ""
        return f"task {task.name} waits{where} for {self.awaited_text(task)}"

    def _only_awaits_tasks(self, at: int) -> bool:
        return at < len(self.read.tasks) and self.read.tasks[at].kind in ("tasks", "room")


def _is_held_by(task: AsyncTask, stuck: set[int]) -> bool:
    return stuck.issuperset(task.awaits) if task.any_of else not stuck.isdisjoint(task.awaits)
