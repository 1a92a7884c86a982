"""Deadlocks of sends and receives."""

from collections.abc import Iterator
from itertools import islice

from hangscope.analysis.facts.deadlocks import blame_minority, is_lone_side
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, ranks_in
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import Status, ranks_of, where
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    Whereabouts,
    doing_at,
    listed,
    name_ranks,
    operation_text,
    size_text,
    whereabouts,
)
from hangscope.analysis.runtimes.messaging.message_waits import (
    MessageWaits,
    communicators_differ,
    operations_of,
)
from hangscope.analysis.runtimes.messaging.started_waits import pending_collective
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter


def message_facts(
    analysis: WaitAnalysis,
    messages: MessageWaits,
    core: set[Vertex],
    waiters: list[Waiter],
    two_sided: list[Waiter],
) -> list[Fact]:
    """For a deadlock in which some ranks wait for messages, by one-sided calls or by others."""
    if not waiters:
        return []
    deadlock = _Deadlock(analysis, messages, core)
    if deadlock.in_started_collective:
        waiters = [waiter for waiter in waiters if not pending_collective(waiter.state)]
        two_sided = [waiter for waiter in two_sided if not pending_collective(waiter.state)]
    return [
        *deadlock.polling(waiters),
        *deadlock.cycles(two_sided),
        *deadlock.unanswered(two_sided),
    ]


class _Deadlock:
    def __init__(self, analysis: WaitAnalysis, messages: MessageWaits, core: set[Vertex]) -> None:
        self._analysis, self._graph = analysis, analysis.graph
        self._messages, self._core = messages, core
        self.in_started_collective = ranks_of(filter(pending_collective, analysis.states_in(core)))
        self._wildcards = {v for v in self._graph.points if v.kind == "anyone" and v in core}

    def polling(self, waiters: list[Waiter]) -> Iterator[Fact]:
        pollers = [waiter for waiter in waiters if waiter.thread.status == Status.POLLING]
        if not pollers:
            return
        culprits = _ranks(pollers)
        others = whereabouts(self._analysis.states_in(ranks_in(self._core) - culprits))
        fact = self._fact(self._core, culprits, self._describe(pollers) + others, pattern="poll")
        fact.blame_is_certain = is_lone_side(culprits, fact.subjects)
        yield fact

    def cycles(self, waiters: list[Waiter]) -> Iterator[Fact]:
        within = {waiter.vertices[0] for waiter in waiters} | self._wildcards
        within.update([waiter.states[0].rank for waiter in waiters])
        for cycle in [self._core] if within >= self._core else self._graph.cycles(within):
            # A wildcard that a rank outside could have answered is that rank's fault, and no cycle.
            wildcards = self._wildcards & cycle
            if not all(within.issuperset(self._graph.targets(point)) for point in wildcards):
                continue
            inside = [waiter for waiter in waiters if waiter.vertices[0] in cycle]
            kinds = self._awaited_kinds(inside)
            sends = (op for waiter in inside for op in operations_of(waiter) if op.kind == "send")
            smallest = min((op.size for op in sends if op.size is not None), default=None)
            fact = self._fact(
                cycle,
                ranks_in(cycle),
                self._describe(inside) + list(islice(self._crossed(inside), 1)),
                pattern="cycle",
                calls=kinds.pop() if len(kinds) == 1 else "wait",
                size="an unknown size" if smallest is None else size_text(smallest),
            )
            # Of two ranks, neither has a third to wait for.
            fact.blame_is_certain = self._analysis.launch.size <= 2
            yield fact

    def unanswered(self, waiters: list[Waiter]) -> Iterator[Fact]:
        """Ranks wait for messages from, or to, ranks that are in a collective."""
        states = self._analysis.states_in(self._core)
        collecting = ranks_of(where(states, lambda state: state.lead.meaning.is_collective))
        collecting |= self.in_started_collective
        left: list[Waiter] = []
        named: set[int] = set()
        wildcards: set[Vertex] = set()
        candidates = self._graph.direct_waiters(collecting | self._wildcards) if collecting else ()
        for waiter in (waiter for waiter in waiters if waiter.vertices[0] in candidates):
            targets = self._graph.targets(waiter.vertex)
            its_peers = collecting & ranks_in(targets)
            its_wildcards = self._wildcards.intersection(targets)
            if its_peers or its_wildcards:
                left.append(waiter)
                named |= its_peers
                wildcards |= its_wildcards
        possible = ranks_in(rank for point in wildcards for rank in self._graph.targets(point))
        peers = frozenset(named) or collecting & possible
        if not peers:
            return
        absent = self._analysis.states_in(peers)
        fact = self._fact(
            self._core,
            frozenset(),
            self._describe(left) + whereabouts(absent),
            pattern="unanswered",
            waiters=name_ranks(_ranks(left)),
            peers=name_ranks(peers),
            call=left[0].thread.doing,
            location=place(left[0].thread.site.location),
            other_call=listed(state.lead.doing for state in absent),
        )
        if len(left) > 1 and all(op.peer is None for w in left for op in operations_of(w)):
            fact.evidence.append(f"{fact.values['waiters']} may instead be waiting for each other")
        blame_minority(fact, [_ranks(left), peers])
        # Where a peer was not read, a rank that waits for one may be a victim of the other.
        is_lone = is_lone_side(fact.culprits, fact.subjects)
        fact.blame_is_certain = is_lone and fact.culprits == _ranks(left)
        yield fact

    def _fact(
        self, core: set[Vertex], culprits: frozenset[int], evidence: list[str], **values: str
    ) -> Fact:
        subjects = self._analysis.states_in(core)
        return Fact("messages", subjects, culprits, evidence, values, waiters=core)

    def _describe(self, waiters: list[Waiter]) -> list[str]:
        lines = []
        for waiter in waiters[:MAX_LISTED]:
            awaited = listed(map(operation_text, self._messages.unmatched(waiter)), "; ")
            lines.append(f"{waiter.state.name} is {doing_at(waiter.thread)}, waiting for {awaited}")
        if len(waiters) > MAX_LISTED:
            lines.append(f"and {len(waiters) - MAX_LISTED} more ranks")
        return [Whereabouts(line) for line in lines]

    def _awaited_kinds(self, waiters: list[Waiter]) -> set[str]:
        """`send` or `recv` for a call that is one of those, and `wait` for anything else."""
        found: set[str] = set()
        for waiter in waiters:
            operations = self._messages.unmatched(waiter)
            kind = operations[0].kind if operations else None
            is_plain = len(operations) == 1 or all(op.kind == kind for op in operations)
            found.add(
                kind if kind and is_plain and waiter.thread.meaning.kind != "requests" else "wait"
            )
        return found

    def _crossed(self, waiters: list[Waiter]) -> Iterator[str]:
        for waiter in waiters[:MAX_LISTED]:
            for ours in operations_of(waiter):
                for other, theirs in self._messages.facing(waiter, ours):
                    if communicators_differ((waiter.state, ours), (other.state, theirs)):
                        pair = f"{waiter.state.name} and {other.state.name}"
                        yield f"{pair} face each other on different communicators"


def _ranks(waiters: list[Waiter]) -> frozenset[int]:
    return ranks_of(waiter.state for waiter in waiters)
