"""The rows of a report for what is no rank: child processes, and threads that are busy."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from hangscope.analysis.diagnosis import Group
from hangscope.analysis.facts.helpers import trouble_of
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.progress import helpers_that_matter
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import IN_CALL, WORKING, ProcessState, Status, ThreadState
from hangscope.analysis.job.wording import listed, polled_text
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import vertex_for
from hangscope.model.capture import Frame
from hangscope.model.roles import WRAPPERS

MAX_ROWS = 8
MAX_RANKS_WITH_THREADS = 16

Member = tuple[ProcessState, ThreadState]


def process_rows(analysis: WaitAnalysis) -> Iterator[tuple[Group, list[Vertex], Frame | None]]:
    """Yields each row with its vertices and its line. Those that do the same there share a row."""
    rows: dict[Hashable, list[Member]] = defaultdict(list)
    for state, thread in _members(analysis):
        is_lead = thread is state.lead
        note = (trouble_of(state) or polled_text(thread)) if is_lead else None
        rows[is_lead, thread.doing, thread.site.location, note].append((state, thread))
    for members in list(rows.values())[:MAX_ROWS]:
        state, thread = members[0]
        vertices = [vertex_for(*member) for member in members]
        wait = analysis.graph.wait_of(vertices[0])
        awaited = wait.label or listed(getattr(t, "label", "") for t in wait.targets)
        trouble = trouble_of(state) if thread is state.lead else None
        waiting_for = f"({trouble})" if trouble else polled_text(thread) or awaited
        where = place(thread.site.location)
        row = Group(
            "", 0, thread.status, thread.doing, where, waiting_for, False, who=_name(members)
        )
        yield row, vertices, thread.site.location


def _members(analysis: WaitAnalysis) -> Iterator[Member]:
    launch = analysis.launch
    if launch.capture.is_saved:
        return
    helpers = [s for s in helpers_that_matter(launch) if _is_worth_a_row(analysis, s)]
    helpers.sort(key=lambda state: (not trouble_of(state), state.pid))
    yield from ((state, state.lead) for state in helpers)
    resting = launch.ranks_where(lambda state: state.status not in (*IN_CALL, *WORKING))
    for state in (*resting[:MAX_RANKS_WITH_THREADS], *helpers):
        busy = (thread for thread in state.others if thread.thread.worked is not None)
        yield from ((state, thread) for thread in busy if _is_programs(thread))


def _is_programs(thread: ThreadState) -> bool:
    return thread.site.location is not None and not thread.site.is_idle


def _is_worth_a_row(analysis: WaitAnalysis, state: ProcessState) -> bool:
    if state.status == Status.ENDED:
        return trouble_of(state) is not None
    if state.process.role == "launcher" or WRAPPERS.fullmatch(state.process.name):
        return False
    is_awaited = state.vertex in analysis.awaited
    return is_awaited or state.lead.site.has_user_code or state.status in WORKING


def _name(members: list[Member]) -> str:
    state, thread = members[0]
    if thread is not state.lead:
        owner = f"pid {state.pid}" if state.rank is None else state.name
        return f"a thread of {owner}" if len(members) == 1 else f"{len(members)} threads"
    pids = listed((str(member.pid) for member, _ in members), ",", most=2)
    return f"{state.process.name} {pids}"
