"""Deadlocks in which a rank's oldest operation on its GPU is a send, a receive or a batch."""

from collections.abc import Iterator

import networkx as nx

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, ranks_in
from hangscope.analysis.job.wording import MAX_LISTED, listed, name_ranks, size_text, whereabouts
from hangscope.analysis.runtimes.torch.histories import size_of
from hangscope.analysis.runtimes.torch.stream_waits import Pairing, StreamWaits
from hangscope.analysis.runtimes.torch.streams import Queued
from hangscope.analysis.runtimes.torch.wording import line_of, message_text, queued_text
from hangscope.analysis.wait_analysis import WaitAnalysis

Unanswered = list[tuple[Queued, Pairing]]  # messages whose peers have issued no counterpart


def message_facts(analysis: WaitAnalysis, waits: StreamWaits) -> Iterator[Fact]:
    for rank in waits.oldest.keys() - waits.overtaken.keys():
        for queued in waits.streams.fronts(rank):
            if not queued.is_collective and analysis.graph.wait_of(waits.point_of(queued)).endless:
                yield _endless_fact(analysis, waits, queued)
    for core in analysis.cores:
        if any(wait.endless for wait in analysis.graph.waits_of(core)):
            continue
        for cycle in _cycles_of_oldest(analysis, waits, core):
            oldest = [waits.oldest[rank] for rank in sorted(cycle) if rank in waits.oldest]
            if messages := [queued for queued in oldest if not queued.is_collective]:
                yield _cycle_fact(analysis, waits, core, cycle, messages)


def _cycles_of_oldest(
    analysis: WaitAnalysis, waits: StreamWaits, core: set[Vertex]
) -> Iterator[frozenset[int]]:
    """Yield the ranks at the heart of a deadlock. Others are in it only by later operations."""
    graph = analysis.graph
    oldest_only: nx.DiGraph[Vertex] = nx.DiGraph()
    for vertex in core:
        queued = waits.oldest.get(vertex) if isinstance(vertex, int) else None
        targets = [waits.point_of(queued)] if queued else graph.targets(vertex)
        oldest_only.add_edges_from((vertex, target) for target in targets if target in core)
    for component in nx.attracting_components(oldest_only):
        if len(component) > 1:
            yield ranks_in(component)


def _endless_fact(analysis: WaitAnalysis, waits: StreamWaits, queued: Queued) -> Fact:
    pairings = list(waits.pairings(queued))
    unlike = next((pairing for pairing in pairings if pairing.differs_in_size), None)
    if not unlike:  # its peer is shutting down
        unanswered = [(queued, p) for p in pairings if p.counterpart.status == "absent"]
        return _unanswered_fact(analysis, waits, {queued.rank}, unanswered)
    launch, peer = analysis.launch, unlike.call.peer or 0
    sides = sorted([(queued.rank, unlike.call), (peer, unlike.counterpart.call or unlike.call)])
    evidence = [
        f"rank {rank} issued {message_text(call)} of {size_text(size_of(call) or 0)}"
        f"{line_of(launch.ranks[rank], call, ' at ')}"
        for rank, call in sides
    ]
    both = frozenset([queued.rank, peer])
    values = {"pattern": "size", "waiters": name_ranks(both)}
    values["location"] = line_of(launch.ranks[queued.rank], unlike.call)
    states = launch.states_of(both)
    return Fact("messages", states, both, evidence, values, waiters=both, tied=_each_of(both))


def _cycle_fact(
    analysis: WaitAnalysis,
    waits: StreamWaits,
    core: set[Vertex],
    cycle: frozenset[int],
    messages: list[Queued],
) -> Fact:
    unanswered = [
        (queued, pairing)
        for queued in messages
        for pairing in waits.pairings(queued)
        if pairing.counterpart.status == "absent" and pairing.call.peer in cycle
    ]
    names = {queued.name for queued in messages}
    is_one_kind = len(messages) == len(cycle) and names in ({"dist.send"}, {"dist.recv"})
    if unanswered and not is_one_kind:
        fact = _unanswered_fact(analysis, waits, core, unanswered)
        fact.subjects = analysis.states_in(cycle)
        return fact
    launch = analysis.launch
    sizes = [size_of(queued.first) for queued in messages]
    values = {
        "pattern": "cycle",
        "calls": messages[0].name.removeprefix("dist.") if is_one_kind else "wait",
        "culprits": name_ranks(cycle),  # for the title, however the blame is narrowed later
        "call": messages[0].name,
        "location": line_of(launch.ranks[messages[0].rank], messages[0].first),
        "size": size_text(min(filter(None, sizes))) if any(sizes) else "an unknown size",
    }
    evidence = _positions(analysis, waits, cycle)
    return Fact("messages", analysis.states_in(cycle), cycle, evidence, values, waiters=core)


def _unanswered_fact(
    analysis: WaitAnalysis, waits: StreamWaits, waiters: set[Vertex], unanswered: Unanswered
) -> Fact:
    """The culprit is the rank that is at one end of every such message, if only one is."""
    launch = analysis.launch
    ends = [frozenset([queued.rank, pairing.call.peer or 0]) for queued, pairing in unanswered]
    involved = frozenset().union(*ends)
    culprits = involved.intersection(*ends) or involved
    shown = next((queued for queued, _ in unanswered if queued.rank in culprits), unanswered[0][0])
    peers = {pairing.call.peer or 0 for queued, pairing in unanswered if queued is shown}
    evidence = [
        f"rank {queued.rank} issued {message_text(pairing.call)}, which has issued no counterpart"
        for queued, pairing in unanswered[:MAX_LISTED]
    ]
    evidence += _positions(analysis, waits, involved)
    values = {
        "pattern": "unanswered",
        "waiters": name_ranks([shown.rank]),
        "peers": name_ranks(peers),
        "call": shown.name,
        "location": line_of(launch.ranks[shown.rank], shown.first),
        "other_call": listed(_other_call(analysis, waits, peer, shown) for peer in sorted(peers)),
    }
    states, tied = launch.states_of(involved), _each_of(culprits)
    return Fact("messages", states, culprits, evidence, values, waiters=waiters, tied=tied)


def _each_of(culprits: frozenset[int]) -> list[frozenset[int]]:
    """Return the sides of a tie between single ranks. One rank alone is in no tie."""
    return [frozenset([rank]) for rank in sorted(culprits)] if len(culprits) > 1 else []


def _other_call(analysis: WaitAnalysis, waits: StreamWaits, peer: int, unanswered: Queued) -> str:
    if peer in waits.oldest:
        name = waits.oldest[peer].name
        return "other messages" if name == unanswered.name else name
    return analysis.launch.ranks[peer].lead.doing if peer in analysis.launch.ranks else "its end"


def _positions(analysis: WaitAnalysis, waits: StreamWaits, ranks: frozenset[int]) -> list[str]:
    """Return a line for each rank's oldest operation, the messages first."""
    launch = analysis.launch
    oldest = [waits.oldest[rank] for rank in sorted(ranks) if rank in waits.oldest]
    oldest.sort(key=lambda queued: queued.is_collective)
    lines = [
        f"the GPU of rank {queued.rank} is at {queued_text(launch.ranks[queued.rank], queued)}"
        for queued in oldest[: 2 * MAX_LISTED]
    ]
    return lines + whereabouts(launch.states_of(ranks - waits.oldest.keys()))
