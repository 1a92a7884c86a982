"""What MPI adds to plain messaging: start-up, shutdown, windows and coarrays."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status
from hangscope.analysis.runtimes.mpi.absent_ranks import with_departed_ranks, without_successors
from hangscope.analysis.runtimes.mpi.coarrays import coarray_facts
from hangscope.analysis.runtimes.mpi.errors import error_facts
from hangscope.analysis.runtimes.mpi.forgotten_sends import recover_sends
from hangscope.analysis.runtimes.mpi.frames import MpiFrames
from hangscope.analysis.runtimes.mpi.startup import known_endless_spins, startup_facts
from hangscope.analysis.runtimes.mpi.window_waits import WindowWaits
from hangscope.analysis.runtimes.mpi.windows import idle_target_facts, window_facts
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters


class Mpi(Runtime):
    frames = MpiFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        recover_sends(launch)
        return with_departed_ranks(without_successors(launch))

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._windows = WindowWaits(launch)

    def take(self, waiter: Waiter) -> bool:
        thread = waiter.thread
        is_one_sided = thread.status == Status.WAITING and thread.meaning.kind == "window"
        return is_one_sided and not thread.is_uninterruptible and self._windows.take(waiter)

    def waits(self) -> Iterator[Wait]:
        yield from known_endless_spins(self.launch)
        yield from self._windows.waits

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from startup_facts(self.launch)
        yield from idle_target_facts(analysis, self._windows)
        for core in analysis.cores:
            yield from error_facts(analysis, core)
            yield from window_facts(analysis, self._windows, core)
            yield from coarray_facts(analysis, core)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        return self._windows.awaited_text(states)
