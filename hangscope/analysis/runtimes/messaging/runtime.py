"""MPI and torch.distributed match their calls by the same rules, and one job can use both."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex, Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState
from hangscope.analysis.runtimes.messaging.collective_facts import (
    collective_facts,
    odd_member_fact,
    size_facts,
)
from hangscope.analysis.runtimes.messaging.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.messaging.descriptions import collective_text, messages_text
from hangscope.analysis.runtimes.messaging.envelope_facts import near_match_fact, unstarted_fact
from hangscope.analysis.runtimes.messaging.envelopes import Envelopes
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.runtimes.messaging.message_facts import message_facts
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits
from hangscope.analysis.runtimes.messaging.rooted_facts import circle_facts
from hangscope.analysis.runtimes.messaging.started_facts import form_fact, rival_fact, started_fact
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters


class Messaging(Runtime):
    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._libraries = Libraries(launch)
        self._collectives = CollectiveWaits(launch)
        self._messages = MessageWaits(launch)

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
        envelopes = Envelopes(analysis, self._messages, self._libraries)
        for core in analysis.cores:
            waiters = self._messages.within(core)
            two_sided = [waiter for waiter in waiters if waiter.thread.meaning.kind != "window"]
            if fact := self._named_fault(analysis, envelopes, core, two_sided):
                yield fact
            else:
                yield from message_facts(analysis, self._messages, core, waiters, two_sided)
                yield from collective_facts(analysis, self._collectives, self._libraries, core)
        yield from size_facts(analysis, self._collectives)
        yield from circle_facts(analysis, self._collectives)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        if states[0].lead.meaning.is_collective:
            return collective_text(analysis, self._collectives, states[0])
        return messages_text(analysis, self._messages, states)

    def _named_fault(
        self, analysis: WaitAnalysis, envelopes: Envelopes, core: set[Vertex], waiters: list[Waiter]
    ) -> Fact | None:
        """Where the libraries show the very fault, the shape of the deadlock adds nothing."""
        messages = self._messages
        return (
            form_fact(analysis, self._collectives, messages.started, self._libraries, core)
            or odd_member_fact(analysis, self._collectives, self._libraries, core)
            or rival_fact(analysis, messages.started, self._libraries, core)
            or unstarted_fact(analysis, messages, self._libraries, waiters, core)
            or started_fact(analysis, messages.started, self._libraries, core)
            or near_match_fact(analysis, envelopes, waiters, core)
        )
