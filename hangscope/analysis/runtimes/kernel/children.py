"""Ranks that wait for a child process which is not at work, or which waits for them in turn."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import is_point
from hangscope.analysis.job.states import IDLING, WORKING, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed, syscall_text
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWait
from hangscope.analysis.wait_analysis import WaitAnalysis


def child_facts(
    analysis: WaitAnalysis, waits: list[ResourceWait], even_if_unawaited: bool = False
) -> Iterator[Fact]:
    """One for each waiting rank. A child that sleeps counts only if it holds other ranks up."""
    for wait in waits:
        state = wait.waiter.state
        children = _idle_children(analysis, wait) if state.rank is not None else []
        if not children:
            continue
        all_sleep = all(child.status in IDLING for child in children)
        if all_sleep and not (even_if_unawaited or wait.waiter.vertex in analysis.awaited):
            continue
        children.sort(key=lambda child: child.status in IDLING)
        evidence = [
            f"{state.name} is {doing_at(wait.waiter.thread)}, waiting for {wait.point.label}"
        ]
        for child in children[:MAX_LISTED]:
            syscall = syscall_text(analysis.launch, child, child.lead) or "no syscall seen"
            detail = "" if syscall == child.lead.doing else f" ({syscall})"
            evidence.append(f"{child.name} is {doing_at(child.lead)}{detail}")
        values = {
            "on": "child",
            "children": listed(child.process.name for child in children),
            "child_state": children[0].status.value,
            "forked": "yes" if any(_inherited_a_lock(state, c) for c in children) else "no",
            "cycle": _cycle_through(analysis, wait, children),
        }
        waiters = [wait.waiter.vertex] if values["cycle"] else []
        yield Fact("resource", [state], ranks_of([state]), evidence, values, waiters=waiters)


def _idle_children(analysis: WaitAnalysis, wait: ResourceWait) -> list[ProcessState]:
    """Those at the ends of its chains of waits. None at all, if any on the way is at work."""
    graph = analysis.graph
    reached = [vertex for vertex in graph.reach([wait.point]) if is_point(vertex, "process")]
    helpers = sorted(
        (analysis.waiters.known[v].state for v in reached), key=lambda s: s.process.pid
    )
    children = [h for h in helpers if h.process.role != "launcher" and h.status != Status.ENDED]
    if any(child.status in (*WORKING, Status.UNKNOWN) for child in children):
        return []
    # Those that only wait for their parent or their own children are idle, not stuck.
    return [c for c in children if not graph.targets(c.vertex)] or children


def _cycle_through(analysis: WaitAnalysis, wait: ResourceWait, children: list[ProcessState]) -> str:
    """Returns what the children wait in, if only they and their parent could end their waits."""
    graph, parent = analysis.graph, wait.waiter.vertex
    if parent not in graph.stuck() or parent not in graph.beyond([parent]):
        return ""
    is_lock = all(child.lead.doing == "Lock.acquire" for child in children)
    return "locks" if is_lock else "waits"


def _inherited_a_lock(parent: ProcessState, child: ProcessState) -> bool:
    """A copy of its parent that waits for a futex, and has no other thread that could free it."""
    is_copy = child.process.command == parent.process.command
    is_shared = bool(child.lead.thread.partners)
    is_lock = child.lead.doing in ("futex", "Lock.acquire") and not is_shared
    told = child.lead.thread.python_wait
    has_holder = bool(told and told.threads)
    return is_copy and is_lock and not has_holder and len(child.process.threads) == 1
