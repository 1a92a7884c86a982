"""What a group of ranks waits for, in a few words."""

from hangscope.analysis.blame.needs import Collective, Deadlock
from hangscope.analysis.graph.waits import Vertex, Waitpoint, is_point, ranks_in
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    Whereabouts,
    at,
    doing_at,
    listed,
    name_ranks,
    operation_text,
    ranks_are,
    short_set,
    whereabouts,
)
from hangscope.analysis.runtimes.messaging.collective_waits import (
    CollectiveWaits,
    collective_of,
)
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits, operations_of
from hangscope.analysis.runtimes.messaging.started_waits import Started
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import FINALIZE
from hangscope.model.capture import Operation


def collective_text(
    analysis: WaitAnalysis, collectives: CollectiveWaits, state: ProcessState
) -> str | None:
    """Return words such as `ranks 1-2 to call MPI_Gather`."""
    collective = collective_of(state.lead)
    if collective not in collectives.waiters or not analysis.graph.targets(state.vertex):
        return None
    wait = analysis.graph.wait_of(collective.point)
    if wait.endless:
        return "data that its partner does not count on"
    if not wait.targets:
        return "not known" if wait.unread else "nobody: all have arrived"
    absent = name_ranks(collectives.left_out_by.get(collective) or ranks_in(wait.targets))
    if wait.inferred:
        absent = f"perhaps {absent}"
    return absent if collective.name == FINALIZE else f"{absent} to call {collective.name}"


def messages_text(
    analysis: WaitAnalysis, messages: MessageWaits, states: list[ProcessState]
) -> str | None:
    """Return words such as `tag 7 from rank 2`, or `tag 7 from each one's rank+1`."""
    of_ranks = (messages.of_rank(state.rank) for state in states)
    leads = [waiters[0] for waiters in of_ranks if waiters]
    points = [t for t in analysis.graph.targets(states[0].vertex) if is_point(t, "collective")]
    if leads and points:
        return _started_text(analysis, messages, points[0])
    if len(leads) > 1:
        return _text_of_many(leads, analysis.launch.size)
    if not leads:
        return None
    if not operations_of(leads[0]):
        return "nobody: its requests are complete"
    operations = messages.unmatched(leads[0])
    known = [op for op in operations if op.peer is not None] or operations
    return listed(map(operation_text, known), "; ") or "nobody: its partner is there"


def _started_text(analysis: WaitAnalysis, messages: MessageWaits, point: Vertex) -> str:
    """Return words such as `rank 2 to start MPI_Ibarrier`."""
    assert isinstance(point, Waitpoint) and isinstance(point.key, Started)
    if behind := messages.started.behind[point.key]:
        return f"{name_ranks(behind)} to start {point.label}"
    awaited = ranks_in(analysis.graph.targets(point))
    return f"{point.label}, which needs {name_ranks(awaited)}" if awaited else point.label


def _text_of_many(waiters: list[Waiter], size: int) -> str:
    kinds, tags, named, steps = set(), set(), set(), set()
    first = None
    for waiter in waiters:
        for operation in operations_of(waiter):
            peer = operation.peer
            if peer is not None:
                kinds.add(operation.kind)
                tags.add(operation.tag)
                named.add(peer)
                steps.add(0 if peer == "any" else (peer - (waiter.states[0].rank or 0)) % size)
                first = first or operation
    if first is None:
        unread = next((op for waiter in waiters for op in operations_of(waiter)), None)
        if unread is None:
            return "nobody: their requests are complete"
        return operation_text(Operation(unread.kind, None, unread.tag))
    peers = (
        _peers_text(ranks_in(p for p in named if p != "any"), steps, size)
        if len(named) > 1
        else None
    )
    if len(kinds) > 1:
        return f"messages to and from {peers or f'rank {first.peer}'}"
    return operation_text(
        Operation(first.kind, first.peer, first.tag if len(tags) == 1 else None), peers
    )


def _peers_text(peers: frozenset[int], steps: set[int], size: int) -> str:
    """Name the peers of many ranks. A ring is named by its step, and not by its members."""
    step = min(steps)
    if len(steps) > 1 or not step:
        return name_ranks(peers)
    return f"each one's rank+{step}" if 2 * step <= size else f"each one's rank-{size - step}"


def describe_ranks(deadlock: Deadlock, messages: MessageWaits, waiters: list[Waiter]) -> list[str]:
    """Return the lines of evidence that say where the ranks of a deadlock are."""
    lines: list[str] = []
    for waiter in waiters[:MAX_LISTED]:
        awaited = listed(map(operation_text, messages.unmatched(waiter)), "; ")
        line = f"{waiter.state.name} is {doing_at(waiter.thread)}, waiting for {awaited}"
        lines.append(Whereabouts(line))
    if len(waiters) > MAX_LISTED:
        lines.append(Whereabouts(f"and {len(waiters) - MAX_LISTED} more ranks"))
    blocking = [call for call in deadlock.collectives if not call.is_nonblocking]
    smallest_first = sorted(blocking, key=lambda call: len(call.inside))[: 2 * MAX_LISTED]
    lines += [_side_text(deadlock, call) for call in smallest_first]
    described = ranks_of(waiter.state for waiter in waiters).union(*(c.inside for c in blocking))
    return lines + whereabouts(deadlock.analysis.states_in(deadlock.core - described))


def _side_text(deadlock: Deadlock, call: Collective) -> str:
    group, everyone = call.thread.group, deadlock.analysis.launch.everyone
    on = f" on {group.name}" if group.name else ""
    has_namesake = sum(other.name == call.name for other in deadlock.collectives) > 1
    if call.members and not on and (has_namesake or call.members != everyone):
        number = "" if group.context is None else f" {group.context}"
        on = f" on communicator{number} of ranks {short_set(call.members)}"
    line = f"{ranks_are(call.inside)} in {call.text}{on}{at(call.thread)}"
    return line if has_namesake else Whereabouts(line)
