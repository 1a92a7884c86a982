"""What each rank has queued on its GPU, and in which order that can run.

A call to NCCL only queues an operation. The CPU waits later, in a call that does not say for what.
The recorder has the order of issue, but not the streams. So only this is certain: a rank's oldest
unfinished operation stands behind no other, and a group's operations run in order.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from hangscope.analysis.graph.waits import Vertex, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, ThreadState
from hangscope.analysis.runtimes.torch.frames import is_connecting, is_in_backward
from hangscope.analysis.runtimes.torch.histories import (
    ALL_TO_ALL,
    ROOTED,
    Histories,
    launch_of,
    unfinished,
)
from hangscope.model.capture import Communicator, GroupHistory, IssuedCall
from hangscope.model.flight_recorder import DEFAULT_GROUP
from hangscope.model.frames.device_calls import device_call, is_device_call
from hangscope.model.ranksets import unfold

_MAKING_GROUPS = ("dist.init_process_group", "dist.new_group")


class Queued(NamedTuple):
    """An unfinished operation of one rank: a collective, a message, or a batch of messages."""

    rank: int
    group: Communicator
    communicator: int  # the group's index on the rank's node
    calls: tuple[IssuedCall, ...]
    is_recorded: bool  # as unfinished, and not only inferred to be

    @property
    def first(self) -> IssuedCall:
        return self.calls[0]

    @property
    def is_collective(self) -> bool:
        return self.first.sequence is not None

    @property
    def name(self) -> str:
        return self.first.name if self.first.batch is None else "dist.batch_isend_irecv"


def acting_thread(state: ProcessState) -> ThreadState:
    """Return the thread that waits for the rank: during backward() on a GPU, that is autograd's."""
    if is_in_backward(state.lead.site):
        for thread in state.others:
            if thread.call and thread.thread.name.startswith("pt_autograd"):
                return thread
    return state.lead


def device_call_of(state: ProcessState) -> str | None:
    """Return the name of the call to CUDA, HIP or NCCL that the rank is in, if any."""
    thread = acting_thread(state)
    recorded = thread.thread.call or thread.call
    if recorded and is_device_call(recorded.name):
        return recorded.name
    found = device_call(thread.site.native)
    return found[0] if found else None


class Streams:
    def __init__(self, launch: Launch, histories: Histories) -> None:
        self._launch, self.histories = launch, histories
        self.queues: dict[int, list[Queued]] = {}  # oldest first, for each rank that has any
        for rank, its_histories in histories.by_rank.items():
            on_device = (history for history in its_histories if history.backend != "gloo")
            queue = [queued for history in on_device for queued in self._queued(rank, history)]
            if queue:
                self.queues[rank] = sorted(queue, key=lambda queued: queued.first.order)

    def fronts(self, rank: int) -> list[Queued]:
        """Return the rank's operations that may be running now, oldest first."""
        fronts: dict[tuple[Communicator, int | None], Queued] = {}
        for queued in self.queues.get(rank, ()):
            # A message outside a batch may have a stream for its peer alone.
            peer = queued.first.peer if queued.first.batch is None else None
            fronts.setdefault((queued.group, peer), queued)
        return list(fronts.values())

    def awaited_by(self, state: ProcessState) -> list[Queued]:
        """Return the operations of which one must end for the rank to go on, oldest first."""
        rank, lead = state.rank or 0, state.lead
        if state.rank not in self.queues or state.status not in IN_CALL:
            return []
        if lead.doing in _MAKING_GROUPS or lead.doing.startswith("MPI_"):
            return []
        if is_connecting(lead.site):
            last = self.queues[rank][-1]
            return [last] if last.name == lead.doing and last.first.sequence == 1 else []
        if device_call_of(state):
            return self.fronts(rank)
        on_cpu = (h for h in self.histories.by_rank[rank] if h.backend == "gloo")
        is_elsewhere = lead.site.native or lead.thread.torch_call or any(map(unfinished, on_cpu))
        return [] if is_elsewhere else self.fronts(rank)

    def is_behind_another(self, rank: int, call: IssuedCall) -> bool:
        """Return whether a call that the rank has issued may stand behind an older one."""
        if call.finished or call.started or rank not in self.queues:
            return False
        oldest = self.queues[rank][0]
        return oldest.is_recorded and call not in oldest.calls

    def vertex_of(self, rank: int) -> Vertex:
        """Return what stands for the rank's queue: the rank itself, if it waits for that queue."""
        if self.awaited_by(self._launch.ranks[rank]):
            return rank
        return Waitpoint("queued", rank, f"the GPU of rank {rank}")

    def completed_elsewhere(self, rank: int) -> tuple[Queued, frozenset[int]] | None:
        """Return an operation that is over for its peers and not for the rank, with those peers.

        Nobody is keeping it from ending, so the rank's own GPU or process has failed.
        """
        torch = self._launch.ranks[rank].model.torch
        if not torch or torch.advanced:
            return None
        for queued in self.fronts(rank):
            # A log gives a subgroup only a number of the process's own, and no members.
            is_identified = queued.group.members or queued.group.name == DEFAULT_GROUP
            done = self._peers_past(queued) if is_identified and queued.is_recorded else None
            if done and self._should_have_ended(queued, done):
                return queued, done
        return None

    def _should_have_ended(self, queued: Queued, done: frozenset[int]) -> bool:
        """Return whether the end of an operation on these peers leaves it nothing to wait for."""
        if queued.is_collective and queued.name not in (*ROOTED, *ALL_TO_ALL):
            return True
        # The others can end on one side before the other side has begun.
        if self.is_behind_another(queued.rank, queued.first):
            return False
        totals = self.histories.totals(queued.group, queued.first)
        return done >= self._peers_of(queued) and (not totals or totals[0] == totals[1])

    def _peers_past(self, queued: Queued) -> frozenset[int]:
        rank, group, first = queued.rank, queued.group, queued.first
        if first.sequence is not None:
            attendance = self.histories.attendance(group, first.sequence)
            form = self.histories.form(rank, group, first)
            # A peer that made another call may have got through it with wrong data.
            return frozenset() if any(map(form.difference, attendance.issued)) else attendance.past
        counterparts = (self.histories.counterpart(rank, group, call) for call in queued.calls)
        is_over = all(counterpart.status == "finished" for counterpart in counterparts)
        return self._peers_of(queued) if is_over else frozenset()

    def _peers_of(self, queued: Queued) -> frozenset[int]:
        if not queued.is_collective:
            return frozenset(call.peer for call in queued.calls if call.peer is not None)
        members = queued.group.members
        return (unfold(members) if members else self._launch.everyone) - {queued.rank}

    def _queued(self, rank: int, history: GroupHistory) -> Iterator[Queued]:
        group = self._launch.ranks[rank].communicator(history.communicator)
        for _, calls in groupby(unfinished(history), launch_of):
            yield Queued(rank, group, history.communicator, tuple(calls), not history.ends_unread)
