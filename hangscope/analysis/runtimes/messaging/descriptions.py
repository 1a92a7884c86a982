"""What a group of ranks waits for, in a few words."""

from hangscope.analysis.graph.waits import Vertex, Waitpoint, is_point, ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import (
    Whereabouts,
    at,
    listed,
    name_ranks,
    operation_text,
    ranks_are,
    short_set,
)
from hangscope.analysis.runtimes.messaging.collective_waits import (
    Collective,
    CollectiveWaits,
    Sides,
    collective_of,
)
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits, operations_of
from hangscope.analysis.runtimes.messaging.started_waits import Started
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import FINALIZE
from hangscope.model.capture import Operation
from hangscope.model.ranksets import unfold


def collective_text(
    analysis: WaitAnalysis, collectives: CollectiveWaits, state: ProcessState
) -> str | None:
    """`ranks 1-2 to call MPI_Gather`."""
    collective = collective_of(state.lead)
    if collective not in collectives.waiters or not analysis.graph.targets(state.rank):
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
    """`tag 7 from rank 2`, or for many ranks `tag 7 from each one's rank+1`."""
    of_ranks = (messages.of_rank(state.rank) for state in states)
    leads = [waiters[0] for waiters in of_ranks if waiters]
    points = [t for t in analysis.graph.targets(states[0].rank) if is_point(t, "collective")]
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
    """`rank 2 to start MPI_Ibarrier`."""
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
    peers = _peers_text(ranks_in(named), steps, size) if len(named) > 1 else None
    if len(kinds) > 1:
        return f"messages to and from {peers or f'rank {first.peer}'}"
    return operation_text(
        Operation(first.kind, first.peer, first.tag if len(tags) == 1 else None), peers
    )


def _peers_text(peers: frozenset[int], steps: set[int], size: int) -> str:
    """A ring reads better by its step than by its members."""
    step = min(steps)
    if len(steps) > 1 or not step:
        return name_ranks(peers)
    return f"each one's rank+{step}" if 2 * step <= size else f"each one's rank-{size - step}"


def describe_side(launch: Launch, key: Collective, sides: Sides) -> str:
    """A line of evidence that says which ranks are in a collective."""
    lead = launch.ranks[min(sides[key])].lead
    on = f" on {lead.group.name}" if lead.group.name else ""
    has_namesake = sum(other.name == key.name for other in sides) > 1
    if key.members and not on and (has_namesake or unfold(key.members) != launch.everyone):
        number = "" if key.context is None else f" {key.context}"
        on = f" on communicator{number} of ranks {short_set(unfold(key.members))}"
    line = f"{ranks_are(sides[key])} in {key.text}{on}{at(lead)}"
    return line if has_namesake else Whereabouts(line)
