"""MPI and torch.distributed match their calls by the same rules, and one job can use both."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState
from hangscope.analysis.runtimes.messaging.collective_facts import collective_facts, size_facts
from hangscope.analysis.runtimes.messaging.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.messaging.descriptions import collective_text, messages_text
from hangscope.analysis.runtimes.messaging.message_facts import message_facts
from hangscope.analysis.runtimes.messaging.message_waits import MessageWaits
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters


class Messaging(Runtime):
    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._collectives, self._messages = CollectiveWaits(launch), MessageWaits(launch)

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
            yield from message_facts(analysis, self._messages, core)
            yield from collective_facts(analysis, self._collectives, core)
        yield from size_facts(analysis, self._collectives)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        if states[0].lead.meaning.is_collective:
            return collective_text(analysis, self._collectives, states[0])
        return messages_text(self._messages, states, self.launch.size)
