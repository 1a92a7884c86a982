"""What PyTorch adds to plain messaging: numbered collectives, a rendezvous, loaders and GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Wait, Waitpoint, ranks_in
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, UNREAD_GROUP, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, listed, name_ranks, plural, whereabouts
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWaits
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.runtimes.torch.binding import bind_calls
from hangscope.analysis.runtimes.torch.collective_facts import collective_facts
from hangscope.analysis.runtimes.torch.collective_waits import CollectiveWaits
from hangscope.analysis.runtimes.torch.devices import device_facts, unrecorded_waits
from hangscope.analysis.runtimes.torch.frames import LOADING, TorchFrames
from hangscope.analysis.runtimes.torch.gpu_reports import ras_evidence
from hangscope.analysis.runtimes.torch.habits import Habits
from hangscope.analysis.runtimes.torch.histories import UNNAMED, histories_of
from hangscope.analysis.runtimes.torch.loaders import (
    is_loading,
    loader_facts,
    loader_workers,
    review_loading,
)
from hangscope.analysis.runtimes.torch.message_facts import message_facts
from hangscope.analysis.runtimes.torch.stream_waits import StreamWaits
from hangscope.analysis.runtimes.torch.streams import Queued, device_call_of
from hangscope.analysis.runtimes.torch.wording import line_of, queued_text
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.calls import TORCH_RENDEZVOUS
from hangscope.model.capture import MAX_RANKS, Communicator
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.ranksets import fold

# The threads that a backend starts for each process group, and how many.
_THREADS_A_GROUP = {"pt_gloo_runloop": 2, "pt_nccl_watchdg": 1}
_GROUP_CALLS = (TORCH_RENDEZVOUS, "dist.new_group", "dist.destroy_process_group")


class Torch(Runtime):
    frames = TorchFrames()

    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """Return the launch with torch's own world size, and with a group for each call."""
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
        self._streams = StreamWaits(launch, self._collectives)
        self._loaders = ResourceWaits(waiters)
        self._on_device: list[ProcessState] = []
        users = launch.ranks_where(_uses_torch)
        self._is_exact = any(map(self._collectives.awaited_by, users)) or any(
            map(self._streams.streams.awaited_by, users)
        )

    def take(self, waiter: Waiter) -> bool:
        thread, state = waiter.thread, waiter.state
        if thread is state.lead and is_loading(state):
            stuck = loader_workers(self.launch, state).stuck
            self._loaders.add("child", waiter, "a DataLoader worker", stuck)
            return True
        if thread.status not in IN_CALL:
            return False
        if self._streams.add(waiter) or self._collectives.add(waiter):
            return True
        if _waits_for_device_alone(waiter):
            self._on_device += waiter.states
            return True
        # It issues no more, so its own wait has no bearing on the others'.
        return self._is_exact and state.rank in self._collectives.leaving

    def waits(self) -> Iterator[Wait]:
        yield from self._streams.waits()
        yield from self._collectives.waits()
        yield from unrecorded_waits(self.launch, self._on_device)
        yield from self._loaders.waits()

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        habits = Habits(self.launch, self._collectives.histories)
        deadlocks = list(message_facts(analysis, self._streams))
        explained = {vertex for fact in deadlocks for vertex in fact.waiters}
        for fact in collective_facts(analysis, self._collectives):
            # A cycle through messages takes in the collectives that are queued behind them.
            if not any(isinstance(v, Waitpoint) and v in explained for v in fact.waiters):
                deadlocks.append(fact)
        for fact in deadlocks:
            habits.settle(fact)
            self._name_queued_call(fact)
        yield from deadlocks
        yield from device_facts(analysis, self._streams, habits, self._on_device)
        yield from loader_facts(self.launch, [r.waiter.state for r in self._loaders.records])
        yield from _rendezvous_facts(self.launch)

    def annotate(self, analysis: WaitAnalysis, fact: Fact) -> None:
        """Say which operations lie behind the waits for a GPU, and what NCCL itself reports."""
        if fact.kind in ("waiting", "log", "setup"):
            return
        # Those that wait for the culprits themselves come before those that wait for them in turn.
        points = analysis.graph.direct_waiters(fact.culprits) if self._streams.oldest else set()
        by_point = {} if fact.kind in ("collectives", "messages") else self._streams.by_point()
        lines = []
        for shares in [its for point, its in by_point.items() if point in points][:MAX_LISTED]:
            ranks, text = (
                [q.rank for q in shares],
                queued_text(self.launch.ranks[shares[0].rank], shares[0]),
            )
            lines.append(
                f"unfinished on the {plural('GPU', len(ranks))} of {name_ranks(ranks)}: {text}"
            )
        fact.evidence = [*fact.evidence, *lines, *ras_evidence(self.launch)]

    def _name_queued_call(self, fact: Fact) -> None:
        """Make the fact speak of the culprit's operation, not of its later wait for the GPU."""
        queued = self._streams.oldest.get(min(fact.culprits, default=-1))
        is_about_it = fact.kind == "collectives" and not fact.values.get("guard")
        if queued and queued.name != UNNAMED and is_about_it:
            line = line_of(self.launch.ranks[queued.rank], queued.first)
            fact.values["call"] = queued.name
            fact.values["location"] = fact.values.get("location") or line

    def waiting_for(self, analysis: WaitAnalysis, states: list[ProcessState]) -> str | None:
        state = states[0]
        if is_loading(state):
            is_slow = state.status == Status.COMPUTING
            return "(its workers are at work)" if is_slow else "a batch from its workers"
        if state.status not in IN_CALL:
            return None
        if state.rank in self._streams.oldest:
            oldest = filter(None, (self._streams.oldest.get(s.rank or 0) for s in states))
            distinct = {self._streams.point_of(queued): queued for queued in oldest}.values()
            return listed((self._needs_of(analysis, queued) for queued in distinct), "; ", most=2)
        if not (awaited := self._collectives.awaited_by(state)):
            return "its GPU" if state in self._on_device else None
        wait = analysis.graph.wait_of(awaited[0].point)
        what = f"{awaited[0].form.name.removeprefix('dist.')} #{awaited[0].sequence}"
        if not wait.targets:
            return f"not known: {what}" if wait.unread else f"nobody: all have issued {what}"
        perhaps = "perhaps " if wait.inferred else ""
        return f"{perhaps}{name_ranks(ranks_in(wait.targets))} to issue {what}"

    def _needs_of(self, analysis: WaitAnalysis, queued: Queued) -> str:
        """Return a short phrase for what a rank's oldest operation on its GPU waits for."""
        wait = analysis.graph.wait_of(self._streams.point_of(queued))
        name = queued.name.removeprefix("dist.")
        what = f"{name} #{queued.first.sequence}" if queued.is_collective else f"its {name}"
        what += line_of(self.launch.ranks[queued.rank], queued.first, " at ")
        if queued.rank in self._streams.overtaken:
            return f"its GPU to finish {what}"
        if not wait.targets:
            return f"not known: {what}" if wait.unread else f"nobody: {what} is matched"
        ranks = name_ranks(self._streams.ranks_among(wait.targets))
        if wait.unread:
            return f"perhaps {ranks} to issue {what}"
        if not queued.is_collective:
            return f"{ranks} to match {what}"
        return f"{ranks} to {'reach' if wait.inferred else 'issue'} {what}"


def _waits_for_device_alone(waiter: Waiter) -> bool:
    """Return whether the thread waits for its GPU. NCCL's own calls wait for other ranks."""
    thread, state = waiter.thread, waiter.state
    if not thread.call or thread.call.operations:
        return False
    name = thread.call.name
    if thread is state.lead and any(h.issued is not None for h in histories_of(state)):
        # The history shows that whatever call of torch it is in has nothing unfinished.
        is_between_ranks = name in _GROUP_CALLS or name.startswith("MPI_")
        name = name if is_between_ranks else device_call_of(state) or name
    return is_device_call(name) and "nccl" not in name.lower()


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
