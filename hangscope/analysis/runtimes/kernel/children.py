"""Ranks that wait for a child process which is not at work."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import is_point
from hangscope.analysis.job.states import WORKING, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import doing_at, listed, syscall_text
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWait
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import vertex_for


def child_facts(
    analysis: WaitAnalysis, waits: list[ResourceWait], even_if_unawaited: bool = False
) -> Iterator[Fact]:
    """One for each waiting rank. A child that sleeps counts only if it holds other ranks up."""
    for wait in waits:
        state = wait.waiter.state
        children = _idle_children(analysis, wait) if state.rank is not None else []
        if not children:
            continue
        all_sleep = all(child.status == Status.SLEEPING for child in children)
        if all_sleep and not (even_if_unawaited or wait.waiter.vertex in analysis.awaited):
            continue
        children.sort(key=lambda child: child.status == Status.SLEEPING)
        evidence = [f"{state.name} is {doing_at(wait.waiter.thread)}, waiting for a child"]
        for child in children[:2]:
            syscall = syscall_text(analysis.launch, child, child.lead) or "no syscall seen"
            evidence.append(f"{child.name} is {doing_at(child.lead)} ({syscall})")
        values = {
            "on": "child",
            "children": listed(child.process.name for child in children),
            "child_state": children[0].status.value,
            "forked": "yes" if any(_inherited_a_lock(state, c) for c in children) else "no",
        }
        yield Fact("resource", [state], ranks_of([state]), evidence, values)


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
    return [c for c in children if not graph.targets(vertex_for(c, c.lead))] or children


def _inherited_a_lock(parent: ProcessState, child: ProcessState) -> bool:
    """A copy of its parent that waits for a futex, and has no other thread that could free it."""
    is_copy = child.process.command == parent.process.command
    return (
        is_copy
        and child.lead.doing in ("futex", "Lock.acquire")
        and len(child.process.threads) == 1
    )
