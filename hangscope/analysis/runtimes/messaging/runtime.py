"""MPI and torch.distributed match their calls by the same rules, and one job can use both."""

from collections.abc import Iterator

from hangscope.analysis.blame.culprits import fact_of, smallest_repair
from hangscope.analysis.blame.needs import Deadlock
from hangscope.analysis.blame.routes import Routes
from hangscope.analysis.facts.deadlocks import is_lone_side
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status, ranks_of
from hangscope.analysis.recorded.evidence import add_history, suggest_recording
from hangscope.analysis.recorded.histories import Histories
from hangscope.analysis.recorded.messages import add_counts
from hangscope.analysis.recorded.repairs import history_repairs
from hangscope.analysis.runtimes.messaging.collective_needs import collective_needs
from hangscope.analysis.runtimes.messaging.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.messaging.descriptions import (
    collective_text,
    describe_ranks,
    messages_text,
)
from hangscope.analysis.runtimes.messaging.disputes import dispute_facts
from hangscope.analysis.runtimes.messaging.gil import gil_facts
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.messaging.message_needs import MessageNeeds
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits
from hangscope.analysis.runtimes.messaging.unstarted import start_repairs
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters

_SHAPES = ("cycle", "unanswered", "crossed")  # the patterns that show no wrong argument


class Messaging(Runtime):
    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._libraries, self._routes = Libraries(launch), Routes(launch)
        self._messages, self._histories = MessageWaits(launch), Histories(launch)
        self._collectives = CollectiveWaits(launch, self._histories)

    def take(self, waiter: Waiter) -> bool:
        thread = waiter.thread
        if thread.status not in IN_CALL or thread.is_uninterruptible:
            return False
        (self._collectives if thread.meaning.is_collective else self._messages).add(waiter)
        return True

    def waits(self) -> Iterator[Wait]:
        yield from self._collectives.waits()
        yield from self._messages.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        for core in analysis.cores:
            yield from gil_facts(analysis, self._routes, core)
            if fact := self._blame(analysis, core):
                yield fact
        yield from dispute_facts(analysis, self._routes, self._collectives, self._messages.started)

    def annotate(self, analysis: WaitAnalysis, fact: Fact) -> None:
        add_history(self._histories, fact)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        if states[0].lead.meaning.is_collective:
            return collective_text(analysis, self._collectives, states[0])
        return messages_text(analysis, self._messages, states)

    def _blame(self, analysis: WaitAnalysis, core: set[Vertex]) -> Fact | None:
        """Return the fact of a deadlock's smallest repair."""
        deadlock, libraries = Deadlock(analysis, core, self._routes), self._libraries
        started, messages = (
            self._messages.started,
            MessageNeeds(deadlock, self._messages, libraries),
        )
        deadlock.collectives = list(
            collective_needs(deadlock, self._collectives, started, libraries, self._histories)
        )
        deadlock.messages = messages.read()
        if not deadlock.collectives and not deadlock.messages:
            return None
        add_counts(self._histories, deadlock.messages)
        starts = start_repairs(deadlock) if libraries.have_made_persistent_requests() else []
        choice = smallest_repair(deadlock, [*starts, *history_repairs(deadlock, self._histories)])
        if not choice:
            return None
        fact = fact_of(deadlock, choice, describe_ranks(deadlock, self._messages, messages.waiters))
        suggest_recording(deadlock, choice, fact)
        self._collectives.note_left_out(deadlock.collectives, fact.culprits)
        polling = (w.state for w in messages.waiters if w.thread.status == Status.POLLING)
        if (pollers := ranks_of(polling)) and fact.values.get("pattern") in _SHAPES:
            # A loop that polls may be waiting for anything, so nothing more can be said of it.
            fact.culprits, fact.tied, fact.values = pollers, [], {"pattern": "poll"}
            fact.blame_is_certain = is_lone_side(pollers, fact.subjects)
        return fact
