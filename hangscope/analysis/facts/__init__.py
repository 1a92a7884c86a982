"""The facts that signatures match. docs/writing-a-signature.md lists them."""

from collections.abc import Iterator

from hangscope.analysis.facts.collectives import collective_facts, size_facts
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.facts.failures import error_facts, failure_facts
from hangscope.analysis.facts.messages import message_facts
from hangscope.analysis.facts.network import network_facts
from hangscope.analysis.facts.notes import note_facts
from hangscope.analysis.facts.resources import resource_facts
from hangscope.analysis.facts.slowness import group_facts, slowness_facts
from hangscope.analysis.facts.startup import startup_facts
from hangscope.analysis.situation import Situation

MAX_CORES = 256


def facts_of(situation: Situation) -> Iterator[Fact]:
    if not situation.world.ranks:
        yield Fact("log", proven=True)
    yield from startup_facts(situation)
    yield from failure_facts(situation)
    yield from resource_facts(situation)
    yield from network_facts(situation)
    for core in situation.cores[:MAX_CORES]:
        yield from error_facts(situation, core)
        yield from message_facts(situation, core)
        yield from collective_facts(situation, core)
    yield from size_facts(situation)
    yield from slowness_facts(situation)
    yield from group_facts(situation)
    yield from note_facts(situation)
