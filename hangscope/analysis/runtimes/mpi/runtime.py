"""What MPI adds to plain messaging: start-up, shutdown, windows and coarrays."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.runtimes.mpi.absent_ranks import with_departed_ranks, without_successors
from hangscope.analysis.runtimes.mpi.coarrays import coarray_facts
from hangscope.analysis.runtimes.mpi.errors import error_facts
from hangscope.analysis.runtimes.mpi.frames import MpiFrames
from hangscope.analysis.runtimes.mpi.startup import known_endless_spins, startup_facts
from hangscope.analysis.runtimes.mpi.windows import window_facts
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis


class Mpi(Runtime):
    frames = MpiFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        return with_departed_ranks(without_successors(launch))

    def waits(self) -> Iterator[Wait]:
        return known_endless_spins(self.launch)

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from startup_facts(self.launch)
        for core in analysis.cores:
            yield from error_facts(analysis, core)
            yield from window_facts(analysis, core)
            yield from coarray_facts(analysis, core)
