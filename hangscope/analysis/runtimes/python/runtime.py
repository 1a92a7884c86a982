"""Waits in the interpreter: for the GIL, and in the standard library's threads and processes."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.states import ProcessState, Status, ThreadState
from hangscope.analysis.job.wording import listed
from hangscope.analysis.runtimes.kernel.children import child_facts
from hangscope.analysis.runtimes.python.facts import exit_facts, import_facts, producer_facts
from hangscope.analysis.runtimes.python.frames import WANTS_GIL, PythonFrames
from hangscope.analysis.runtimes.python.waits import PythonWaits, call_of, pool_workers
from hangscope.analysis.runtimes.python.workers import descendants
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters

_FOR_CHILDREN = ("Process.join", "subprocess.run", "Popen.communicate", "Popen.wait")


class Python(Runtime):
    frames = PythonFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """A process that waits for busy workers of its own is at work."""
        for state in launch.processes_where(lambda state: state.lead.site.wait_name):
            call = call_of(state.lead)
            if not call or state.status != Status.BLOCKED:
                continue
            workers = pool_workers(launch, state, call)
            children = descendants(launch, state) if call.name in _FOR_CHILDREN else []
            if (workers and workers.working) or any(map(was_seen_working, children)):
                launch.change_status(state, Status.COMPUTING)
        return launch

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._gil_waits: list[Wait] = []
        self._waits = PythonWaits(launch, waiters)

    def take(self, waiter: Waiter) -> bool:
        thread, state = waiter.thread, waiter.state
        if call := call_of(thread):
            return self._waits.add(waiter, call)
        if not _wants_gil(thread):
            return False
        holders = [t for t in state.threads if t.thread.holds_gil and t is not thread]
        targets = [self.waiters.vertex_of(state, holder) for holder in holders]
        self._gil_waits.append(
            Wait(waiter.vertices, targets, closed=True, lock="gil", label="the GIL")
        )
        return True

    def waits(self) -> Iterator[Wait]:
        yield from self._gil_waits
        yield from self._waits.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from exit_facts(analysis)
        yield from import_facts(analysis)
        yield from producer_facts(analysis, self._waits)
        yield from child_facts(analysis, self._waits.on_processes.records)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        state = states[0]
        if not call_of(state.lead) and not _wants_gil(state.lead):
            return None
        if state.status == Status.COMPUTING:
            return "(its workers are at work)"
        wait = analysis.graph.wait_of(state.vertex)
        known = analysis.waiters.known
        if wait.lock not in ("mutex", "gil") or not wait.targets or len(states) > 1:
            return wait.label or None
        threads = listed(str(known[t].thread.thread.tid) for t in wait.targets if t in known)
        return f"{wait.label} (thread {threads})"


def _wants_gil(thread: ThreadState) -> bool:
    is_blocked = thread.status == Status.BLOCKED and not thread.is_uninterruptible
    return is_blocked and WANTS_GIL.search(thread.site.names) is not None
