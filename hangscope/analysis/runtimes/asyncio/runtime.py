"""Event loops. One whose tasks show no fault is left to the kernel, to which it is idle."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.sites import FrameRules
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.runtimes.asyncio.facts import (
    blocked_loop_fact,
    cancelled_fact,
    stuck_loop_fact,
)
from hangscope.analysis.runtimes.asyncio.loops import LOOP_WAIT, Loop
from hangscope.analysis.runtimes.runtime import Runtime, TaskRow
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.event_loops import is_between_tasks
from hangscope.model.frames.user_code import is_users_source

MAX_LOOPS = 64  # in a large job, the first stand for the rest


class AsyncioFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return "-packages/uvloop/" in (frame.module or frame.file or "")

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        return LOOP_WAIT if python and is_between_tasks(native, python) else None


class Asyncio(Runtime):
    frames = AsyncioFrames()

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._loops = [
            Loop(state, thread, thread.thread.event_loop)
            for state in launch.processes_where(_has_loop_at_rest)[:MAX_LOOPS]
            for thread in state.threads
            if thread.thread.event_loop
        ]
        self._stuck = {loop.vertex: loop for loop in self._loops if loop.has_fault}
        for loop in self._stuck.values():
            waiters.vertex_of(loop.state, loop.thread)

    def take(self, waiter: Waiter) -> bool:
        return waiter.vertex in self._stuck

    def waits(self) -> Iterator[Wait]:
        for loop in self._stuck.values():
            yield from loop.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from (stuck_loop_fact(analysis, loop) for loop in self._stuck.values())
        yield from filter(None, map(cancelled_fact, self._loops))
        yield from filter(None, (blocked_loop_fact(analysis, loop) for loop in self._loops))

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        loop = next((loop for loop in self._loops if loop.thread is states[0].lead), None)
        if not loop or not loop.is_between_tasks:
            return None
        return "its own tasks" if loop.has_fault else "(idle until a timer, input or thread acts)"

    def task_rows(self, analysis: WaitAnalysis) -> Iterator[TaskRow]:
        for loop in self._loops:
            tasks, first = loop.read.tasks, {*loop.cycle, *loop.bereft, *loop.unserved}
            own = [
                at for at, task in enumerate(tasks) if task.frame and is_users_source(task.frame)
            ]
            for failed in loop.read.failed:
                yield TaskRow(failed.name, "failed", failed.frame, f"(raised {failed.error})")
            for at in sorted({*first, *(own or range(len(tasks)))}, key=lambda at: at not in first):
                task, point = tasks[at], loop.points[at]
                doing = task.kind if task.kind in ("running", "ready") else "await"
                if task.frame:
                    yield TaskRow(task.name, doing, task.frame, loop.awaited_text(task), point)


def _has_loop_at_rest(state: ProcessState) -> bool:
    has_loop = any(thread.thread.event_loop for thread in state.threads)
    return has_loop and not was_seen_working(state) and not state.lead.call
