"""What PyTorch adds to plain messaging: numbered collectives, a rendezvous, loaders and GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait, ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, UNREAD_GROUP, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import name_ranks, whereabouts
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWaits
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.runtimes.torch.binding import bind_calls
from hangscope.analysis.runtimes.torch.collective_facts import collective_facts, matched_facts
from hangscope.analysis.runtimes.torch.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.torch.devices import device_facts, ras_evidence
from hangscope.analysis.runtimes.torch.frames import LOADING, TorchFrames
from hangscope.analysis.runtimes.torch.loaders import (
    is_loading,
    loader_facts,
    loader_workers,
    review_loading,
)
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.calls import TORCH_RENDEZVOUS
from hangscope.model.capture import MAX_RANKS, Communicator
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.ranksets import fold

# The threads that a backend starts for each process group, and how many.
_THREADS_A_GROUP = {"pt_gloo_runloop": 2, "pt_nccl_watchdg": 1}


class Torch(Runtime):
    frames = TorchFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """Torch's own size counts, whatever the launcher started. Its calls get their groups."""
        users = launch.ranks_where(_uses_torch)
        for state in users:
            state.own_lead()
        for state in launch.processes_where(lambda state: state.lead.site.wait_name == LOADING):
            review_loading(launch, state)
        if not users:
            return launch
        launch = replace(launch, stated_size=_world_size(users))
        bind_calls(launch)
        everyone = Communicator(fold(launch.everyone), context=0)
        unread = [
            s for s in users if s.lead.meaning.kind == "collective" and not s.lead.thread.call
        ]
        # Where groups were not read, a lone one is that of all ranks.
        if all(state.lead.group is UNREAD_GROUP for state in unread):
            for state in filter(_has_one_group, unread):
                state.lead.group = everyone
        return launch.with_ranks(launch.ranks.values())

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._collectives = CollectiveWaits(launch)
        self._loaders = ResourceWaits(waiters)
        self._on_device: list[ProcessState] = []
        self._is_exact = any(map(self._collectives.awaited_by, launch.ranks_where(_uses_torch)))

    def take(self, waiter: Waiter) -> bool:
        thread, state = waiter.thread, waiter.state
        if thread is state.lead and is_loading(state):
            stuck = loader_workers(self.launch, state).stuck
            self._loaders.add("child", waiter, "a DataLoader worker", stuck)
            return True
        if thread.status not in IN_CALL:
            return False
        if self._collectives.add(waiter):
            return True
        if _waits_for_device_alone(waiter):
            self._on_device += waiter.states
            return True
        # It issues no more, so its own wait has no bearing on the others'.
        return self._is_exact and state.rank in self._collectives.leaving

    def waits(self) -> Iterator[Wait]:
        yield from self._collectives.waits()
        yield from self._loaders.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        waits = self._collectives
        for fact in (*collective_facts(analysis, waits), *matched_facts(analysis, waits)):
            fact.evidence += ras_evidence(self.launch)
            yield fact
        yield from device_facts(analysis, self._on_device)
        yield from loader_facts(self.launch, [r.waiter.state for r in self._loaders.records])
        yield from _rendezvous_facts(self.launch)

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        state = states[0]
        if is_loading(state):
            is_slow = state.status == Status.COMPUTING
            return "(its workers are at work)" if is_slow else "a batch from its workers"
        if state.status not in IN_CALL:
            return None
        if not (awaited := self._collectives.awaited_by(state)):
            is_alone = is_device_call(state.lead.doing) and not analysis.graph.targets(state.rank)
            return "its GPU" if is_alone else None
        wait = analysis.graph.wait_of(awaited[0].point)
        what = f"{awaited[0].form.name.removeprefix('dist.')} #{awaited[0].sequence}"
        if not wait.targets:
            return f"not known: {what}" if wait.unread else f"nobody: all have issued {what}"
        perhaps = "perhaps " if wait.inferred else ""
        return f"{perhaps}{name_ranks(ranks_in(wait.targets))} to issue {what}"


def _waits_for_device_alone(waiter: Waiter) -> bool:
    """NCCL's own calls wait for other ranks, to connect or to part."""
    call = waiter.thread.call
    if not call or call.operations or not is_device_call(call.name):
        return False
    return "nccl" not in call.name.lower()


def _world_size(users: list[ProcessState]) -> int | None:
    for state in users:
        torch = state.model.torch
        if torch and torch.rank == state.rank and torch.world_size:
            return torch.world_size
    stated = users[0].environment().get("WORLD_SIZE", "")
    return min(int(stated), MAX_RANKS) if stated.isdecimal() and len(stated) < 8 else None


def _uses_torch(state: ProcessState) -> bool:
    library = state.model.library
    is_torch = library is not None and library.vendor == "PyTorch"
    is_torch |= state.lead.site.wait_name == LOADING
    return is_torch or state.model.torch is not None or is_device_call(state.lead.doing)


def _has_one_group(state: ProcessState) -> bool:
    names = [thread.name for thread in state.model.threads]
    return sum(names.count(name) / each for name, each in _THREADS_A_GROUP.items()) == 1


def _rendezvous_facts(launch: Launch) -> Iterator[Fact]:
    # One that is still finding its way to the store is not absent.
    at_store = launch.processes_where(lambda state: state.lead.doing == TORCH_RENDEZVOUS)
    meeting = [state for state in at_store if state.rank is not None]
    if not any(state.status == Status.WAITING for state in meeting):
        return
    # Nor is one whose place could not be read.
    claimants = (*launch.ranks.values(), *launch.duplicates)
    unplaced = [state for state in claimants if state.lead.thread.python_stack is None]
    absent = launch.everyone - ranks_of(meeting) - ranks_of(unplaced)
    evidence = [f"{len(ranks_of(meeting))} of {launch.size} ranks wait on the store"]
    evidence += whereabouts(launch.ranks.values())
    if launch.duplicates:
        evidence.append(f"claimed twice: {name_ranks(ranks_of(launch.duplicates))}")
    values = {"stage": "rendezvous"}
    values["absent"] = name_ranks(absent) if absent else "a connection to the store"
    yield Fact("startup", meeting, absent, evidence, values, confidence="high" if absent else "low")
