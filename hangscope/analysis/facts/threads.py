"""Threads of one process that wait for each other, through the locks of any runtime."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter

_PLAIN_LOCKS = ("mutex", "join", "signal")


def thread_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    graph, known = analysis.graph, analysis.waiters.known
    for cycle in graph.cycles(graph.waiters_for_locks()):
        inside = sorted((known[vertex] for vertex in cycle), key=_tid)
        is_closed = all(cycle.issuperset(graph.targets(vertex)) for vertex in cycle)
        # A child's deadlock is told as part of its rank's wait for it.
        is_child = inside[0].state.process.role == "child"
        if not is_closed or is_child or any(map(_times_out, inside)):
            continue
        waits = [graph.wait_of(waiter.vertex) for waiter in inside]
        if any(wait.may_end and wait.lock in ("signal", "python") for wait in waits):
            continue
        evidence = []
        for waiter, wait in list(zip(inside, waits, strict=True))[:MAX_LISTED]:
            owners = listed(str(_tid(known[target])) for target in wait.targets)
            owner = "" if wait.inferred else f" (owner: thread {owners})"
            thread = f"thread {_tid(waiter)} of {waiter.state.name}"
            evidence.append(
                f"{thread} is {doing_at(waiter.thread)}, waiting for {wait.label}{owner}"
            )
        special = (wait.lock for wait in waits if wait.lock and wait.lock not in _PLAIN_LOCKS)
        values = {
            "through": next(special, "mutex"),
            "threads": listed(str(_tid(w)) for w in inside),
        }
        subjects = [inside[0].state]
        yield Fact("threads", subjects, ranks_of(subjects), evidence, values, waiters=cycle)


def _tid(waiter: Waiter) -> int:
    return waiter.thread.thread.tid


def _times_out(waiter: Waiter) -> bool:
    """A thread that its runtime knows to be blocked wakes only to try again."""
    thread = waiter.thread
    return bool(thread.syscall and thread.syscall.timed) and not thread.site.is_blocked
