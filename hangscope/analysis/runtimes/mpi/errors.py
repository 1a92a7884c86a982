"""Ranks that reached MPI_Finalize by way of an error."""

import re
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.states import ranks_of, where
from hangscope.analysis.job.wording import whereabouts
from hangscope.analysis.runtimes.python.tracebacks import is_exiting, last_traceback
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.logs.lines import ERROR_LINE
from hangscope.model.calls import FINALIZE

RECENT_LINES = 5
_ERROR_FRAME = re.compile(
    r"\b(\w*(_|::))?(die|fatal|fail|error|abort|panic|bail)(_\w+)? \((?!lib)", re.IGNORECASE
)


def error_facts(analysis: WaitAnalysis, core: set[Vertex]) -> Iterator[Fact]:
    if not any(state.lead.doing == FINALIZE for state in analysis.launch.representatives):
        return
    states = analysis.states_in(core)
    leaving = where(states, lambda state: state.lead.doing == FINALIZE)
    if not leaving or len(leaving) == len(states):
        return
    lines = analysis.launch.lines
    if where(leaving, is_exiting):
        quoted = last_traceback(lines)
    elif 2 * len(leaving) <= len(states):
        quoted = [line for line in lines[-RECENT_LINES:] if ERROR_LINE.match(line.text)][-1:]
    else:
        quoted = []  # an error that most ranks share would be the end of the job, not a rank's
    by_frame = where(leaving, lambda state: _ERROR_FRAME.search(state.lead.site.names))
    if not quoted and not by_frame:
        return
    speakers = {line.rank for line in quoted}
    by_log = [state for state in leaving if state.rank in speakers]
    failed = by_frame or by_log or leaving
    evidence = whereabouts(states) + [f"log: {line.text.strip()}" for line in quoted]
    values = {"state": "failed", "error": quoted[-1].text.strip() if quoted else "an error path"}
    fact = Fact("process", failed, ranks_of(failed), evidence, values, waiters=core)
    fact.blame_is_certain = bool(by_frame or by_log) or len(failed) == 1
    if not (by_log or (quoted and len(failed) == 1)):
        fact.confidence = "medium"
    yield fact
