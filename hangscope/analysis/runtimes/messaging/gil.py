"""A rank that holds the GIL inside a communication call, while another of its threads needs it."""

from collections.abc import Iterator

from hangscope.analysis.blame.routes import Routes
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import IN_CALL, ThreadState, ranks_of, where
from hangscope.analysis.job.wording import at, doing_at, whereabouts
from hangscope.analysis.runtimes.python.frames import WANTS_GIL
from hangscope.analysis.wait_analysis import WaitAnalysis


def gil_facts(analysis: WaitAnalysis, routes: Routes, core: set[Vertex]) -> Iterator[Fact]:
    """Yield a fact if the source does not show that the starved thread has nothing to send."""
    states = analysis.states_in(core)
    for state in where(states, lambda state: state.lead.thread.holds_gil and state.others):
        starved = filter(_waits_for_gil, state.others if state.status in IN_CALL else ())
        thread = next(
            (t for t in starved if routes.may_communicate(t.site.path) is not False), None
        )
        if not thread:
            continue
        holder, other = state.lead.thread.tid, thread.thread.tid
        evidence = whereabouts(states)
        evidence.append(f"thread {holder} of {state.name} holds the GIL {doing_at(state.lead)}")
        evidence.append(f"its thread {other} waits for the GIL{at(thread)}")
        values = {"through": "gil", "threads": f"{holder}, {other}"}
        values["other_location"] = place(thread.site.location)
        fact = Fact("threads", [state], ranks_of([state]), evidence, values, waiters=core)
        fact.confidence = "high" if routes.may_communicate(thread.site.path) else "medium"
        yield fact


def _waits_for_gil(thread: ThreadState) -> bool:
    return bool(WANTS_GIL.search(thread.site.names)) and thread.site.has_user_code
