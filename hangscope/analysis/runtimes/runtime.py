"""What a runtime must supply. docs/extending.md walks through adding one."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import FrameRules
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Frame


class TaskRow(NamedTuple):
    """What a report shows of something that runs inside a process."""

    name: str
    doing: str
    frame: Frame | None  # whose line the report quotes
    waiting_for: str
    vertex: Vertex | None = None
    noun: str = "task"


class Runtime:
    """One is made for each launch. It overrides the methods that apply to it."""

    frames: ClassVar[FrameRules] = FrameRules()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """The launch, corrected by what the runtime knows of its ranks."""
        return launch

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        self.launch, self.waiters = launch, waiters

    def take(self, waiter: Waiter) -> bool:
        """Whether this runtime answers for the waiter. The first that does so gets it."""
        return False

    def waits(self) -> Iterable[Wait]:
        """Of all that it took, once every waiter has been offered."""
        return ()

    def facts(self, analysis: WaitAnalysis) -> Iterable[Fact]:
        """What signatures may match, now that the graph is built."""
        return ()

    def annotate(self, analysis: WaitAnalysis, fact: Fact) -> None:
        """Add what the runtime knows to the evidence of any fact, also of another runtime's."""

    def task_rows(self, analysis: WaitAnalysis) -> Iterable[TaskRow]:
        """The tasks or threads that deserve a row of the report, the most telling first."""
        return ()

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        """What a group of ranks waits for, where the runtime can say it better than the graph."""
        return None
