"""All the facts that need no runtime."""

from collections.abc import Iterator

from hangscope.analysis.facts.deadlocks import deadlock_facts
from hangscope.analysis.facts.delays import delay_facts, waiting_facts
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.helpers import failed_child_facts, polled_file_facts
from hangscope.analysis.facts.launchers import launcher_facts
from hangscope.analysis.facts.pods import pod_facts
from hangscope.analysis.facts.processes import process_facts
from hangscope.analysis.facts.saved import saved_facts
from hangscope.analysis.facts.scheduler import scheduler_facts
from hangscope.analysis.facts.setup import setup_facts
from hangscope.analysis.facts.threads import thread_facts
from hangscope.analysis.wait_analysis import WaitAnalysis


def general_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    if not analysis.launch.ranks or analysis.launch.capture.is_saved:
        yield Fact("log")
    yield from scheduler_facts(analysis.launch)
    yield from pod_facts(analysis.launch)
    yield from launcher_facts(analysis)
    yield from process_facts(analysis)
    yield from thread_facts(analysis)
    yield from polled_file_facts(analysis.launch)
    yield from failed_child_facts(analysis.launch)
    yield from deadlock_facts(analysis)
    yield from delay_facts(analysis)
    yield from waiting_facts(analysis)
    yield from setup_facts(analysis)
    yield from saved_facts(analysis)
