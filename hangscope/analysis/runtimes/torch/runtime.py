"""What PyTorch adds to plain messaging: its groups, its rendezvous and its data loaders."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import name_ranks, whereabouts
from hangscope.analysis.runtimes.kernel.children import child_facts
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWaits
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.runtimes.torch.frames import TorchFrames
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.calls import TORCH_RENDEZVOUS
from hangscope.model.capture import MAX_RANKS, Communicator
from hangscope.model.ranksets import fold

_IN_DATALOADER = re.compile(r"_try_get_data \(dataloader\.py\)")
# The threads that a backend starts for each process group, and how many.
_THREADS_A_GROUP = {"pt_gloo_runloop": 2, "pt_nccl_watchdg": 1}


class Torch(Runtime):
    frames = TorchFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """WORLD_SIZE counts, whatever the launcher started. A lone group is that of all ranks."""
        users = [state for state in launch.ranks.values() if _uses_torch(state)]
        if not users:
            return launch
        stated = users[0].environment().get("WORLD_SIZE", "")
        size = min(int(stated), MAX_RANKS) if stated.isdecimal() and len(stated) < 8 else None
        launch = replace(launch, stated_size=size)
        everyone = Communicator(fold(launch.everyone), context=0)
        for state in users:
            lead = state.lead
            if lead.meaning.kind == "collective" and not lead.thread.call and _has_one_group(state):
                lead.group = everyone
        return launch.with_ranks(launch.ranks.values())

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._loaders = ResourceWaits(waiters)

    def take(self, waiter: Waiter) -> bool:
        thread = waiter.thread
        is_loading = thread.status == Status.BLOCKED and _IN_DATALOADER.search(thread.site.names)
        if not is_loading or thread.is_uninterruptible:
            return False
        self._loaders.add("child", waiter, "a child", self.launch.children(waiter.state))
        return True

    def waits(self) -> Iterable[Wait]:
        return self._loaders.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        yield from child_facts(analysis, self._loaders.records, even_if_unawaited=True)
        yield from _rendezvous_facts(self.launch)


def _uses_torch(state: ProcessState) -> bool:
    library = state.process.library
    return library is not None and library.vendor == "PyTorch"


def _has_one_group(state: ProcessState) -> bool:
    names = [thread.name for thread in state.process.threads]
    return sum(names.count(name) / each for name, each in _THREADS_A_GROUP.items()) == 1


def _rendezvous_facts(launch: Launch) -> Iterator[Fact]:
    # One that is still finding its way to the store is not absent.
    claimants = (*launch.ranks.values(), *launch.duplicates)
    meeting = [state for state in claimants if state.lead.doing == TORCH_RENDEZVOUS]
    if not any(state.status == Status.WAITING for state in meeting):
        return
    # Nor is one whose place could not be read.
    unplaced = [state for state in claimants if state.lead.thread.python_stack is None]
    absent = launch.everyone - ranks_of(meeting) - ranks_of(unplaced)
    evidence = [f"{len(ranks_of(meeting))} of {launch.size} ranks wait on the store"]
    evidence += whereabouts(launch.ranks.values())
    if launch.duplicates:
        evidence.append(f"claimed twice: {name_ranks(ranks_of(launch.duplicates))}")
    values = {"stage": "rendezvous"}
    values["absent"] = name_ranks(absent) if absent else "a connection to the store"
    yield Fact("startup", meeting, absent, evidence, values, confidence="high" if absent else "low")
