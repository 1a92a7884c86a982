"""An event loop of asyncio whose tasks all wait for each other."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait, Waitpoint
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.ways_out import may_await_a_signal
from hangscope.analysis.job.wording import MAX_LISTED
from hangscope.analysis.waiters import Waiter


def is_stuck_event_loop(waiter: Waiter) -> bool:
    """Having partners at all shows that it has no timer, and no descriptor but its own."""
    told, is_main = waiter.state.process.python, waiter.thread.thread.tid == waiter.state.pid
    is_alone = waiter.thread.thread.partners == () and not may_await_a_signal(waiter.state)
    return bool(told and told.stuck_tasks) and is_main and is_alone


def event_loop_waits(waiter: Waiter) -> Iterator[Wait]:
    point = Waitpoint("tasks", waiter.vertex, "its own tasks")
    yield Wait(waiter.vertices, [point], closed=True, label=point.label)
    yield Wait([point], endless=True, closed=True)


def event_loop_fact(waiter: Waiter) -> Fact:
    state = waiter.state
    tasks = state.process.python.stuck_tasks if state.process.python else ()
    lines = (f"a task awaits {task.wait} at {place(task.frame)}" for task in tasks)
    evidence = list(dict.fromkeys(lines))[:MAX_LISTED]
    evidence.append("no task is left that could run, and the loop has no timer or connection")
    values = {"through": "tasks", "location": place(tasks[0].frame)}
    return Fact("threads", [state], ranks_of([state]), evidence, values, waiters=[waiter.vertex])
