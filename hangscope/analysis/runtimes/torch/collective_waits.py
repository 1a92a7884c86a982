"""The waits of ranks in collectives whose numbers are known."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, ranks_of
from hangscope.analysis.runtimes.torch.frames import is_connecting
from hangscope.analysis.runtimes.torch.histories import (
    FROM_ROOT,
    ROOTED,
    Form,
    histories_of,
)
from hangscope.analysis.runtimes.torch.streams import Queued, Streams
from hangscope.analysis.runtimes.torch.unrecorded import completed_histories
from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import Communicator

_MAY_HAVE_ISSUED = Doubt("a member whose history was not read may have issued it", grave=True)
LONG_KERNEL = Doubt("the wait for the GPU may be for a long kernel, and not for another rank")
MAY_BE_OVER = Doubt("nothing noted which calls to NCCL have ended, so this one may have")
MAY_RUN_BESIDE = Doubt("a GPU can run the operations of two streams at once")


class Collective(NamedTuple):
    group: Communicator
    sequence: int
    form: Form

    @property
    def point(self) -> Waitpoint:
        return Waitpoint("collective", self, self.form.name)


class CollectiveWaits:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.histories = completed_histories(launch)
        self.streams = Streams(launch, self.histories)
        self.waiters: dict[Collective, list[Waiter]] = defaultdict(list)
        self._waits: list[Wait] = []
        self._included: dict[Collective, None] = {}  # also those that only a GPU waits in
        leaving = launch.ranks_where(lambda s: s.lead.doing == "dist.destroy_process_group")
        self.leaving = ranks_of(state for state in leaving if state.status in IN_CALL)

    def awaited_by(self, state: ProcessState) -> list[Collective]:
        """Return the collectives of which one must end for the rank to go on, oldest first."""
        if on_device := self.streams.awaited_by(state):
            return [self.collective_of(queued) for queued in on_device if queued.is_collective]
        call = state.lead.call
        if not call or not histories_of(state) or call.name.startswith("MPI_"):
            return []
        pending = [(op.communicator, op.collective) for op in call.operations or ()]
        numbers = [(index, collective.sequence) for index, collective in pending if collective]
        awaited = []
        for index, sequence in numbers or [(call.communicator, call.sequence)]:
            group, rank = state.communicator(index), state.rank or 0
            history = self.histories.of(group).get(rank)
            issued = (
                next((c for c in history.calls if c.sequence == sequence), None)
                if history
                else None
            )
            if issued and sequence is not None:
                awaited.append(
                    Collective(group, sequence, self.histories.form(rank, group, issued))
                )
        return awaited

    def collective_of(self, queued: Queued) -> Collective:
        form = self.histories.form(queued.rank, queued.group, queued.first)
        return Collective(queued.group, queued.first.sequence or 0, form)

    def include(self, collective: Collective, waiter: Waiter | None) -> None:
        """Put the collective into the graph, and note a waiter of it."""
        self._included[collective] = None
        if waiter:
            self.waiters[collective].append(waiter)

    def add(self, waiter: Waiter) -> bool:
        """Take the waiter if its thread is blocked in a collective whose number is known."""
        awaited = self.awaited_by(waiter.state) if waiter.thread is waiter.state.lead else []
        if not awaited:
            return False
        for collective in awaited:
            self.include(collective, waiter)
        wait = Wait(
            waiter.vertices, [collective.point for collective in awaited], any_of=True, closed=True
        )
        # Work.wait(timeout) gives up by itself. The group's own timeout only ends the job.
        syscall = waiter.thread.syscall
        is_timed = syscall is not None and syscall.timed and not waiter.thread.thread.call
        wait.may_end = is_timed and waiter.thread.doing == "Work.wait"
        self._waits.append(wait)
        return True

    def waits(self) -> Iterator[Wait]:
        yield from self._waits
        yield from map(self._wait_for_members, self._included)

    def dissenters(self, collective: Collective) -> frozenset[int]:
        """Return the members that have issued another call under the collective's number."""
        issued = self.histories.attendance(collective.group, collective.sequence).issued
        others = (ranks for form, ranks in issued.items() if form.difference(collective.form))
        return frozenset().union(*others)

    def _wait_for_members(self, collective: Collective) -> Wait:
        attendance = self.histories.attendance(collective.group, collective.sequence)
        unknown = attendance.unknown - self._launch.gone
        absent = attendance.absent | (attendance.unknown & self._launch.gone)
        never = self.dissenters(collective) | (absent & self.leaving)
        name, root = collective.form.name, collective.form.root
        wait = Wait([collective.point], absent | never, closed=True)
        if name in FROM_ROOT and root in absent | never:
            wait.targets, wait.endless = frozenset([root]), root in never
        elif name in ROOTED:  # which needs only some of the members, and we do not know which
            wait.any_of, wait.endless = True, bool(never) and absent | unknown <= never
            wait.targets, wait.inferred = absent | never | unknown, unknown
        else:
            wait.endless = bool(never)
        if unknown and not absent | never:
            wait.targets = wait.inferred = unknown
            wait.any_of, wait.doubts = True, (_MAY_HAVE_ISSUED,)
        if wait.inferred or (collective.group.members is None and not wait.targets):
            wait.unread = f"what each member issued before {name}"
        if not wait.endless and self._is_on_device(collective):
            self._add_device_doubts(collective, wait)
        if wait.endless and any(
            h.ends_unread and h.calls for h in self.histories.of(collective.group).values()
        ):
            wait.doubts += (MAY_BE_OVER,)
        return wait

    def _is_on_device(self, collective: Collective) -> bool:
        return all(h.backend != "gloo" for h in self.histories.of(collective.group).values())

    def _add_device_doubts(self, collective: Collective, wait: Wait) -> None:
        """A rank only queues a collective on its GPU, where it may stand behind another."""
        if wait.targets:
            waiters = self.waiters.get(collective, ())
            if not waiters or not all(is_connecting(waiter.thread.site) for waiter in waiters):
                wait.doubts += (LONG_KERNEL,)
            return
        streams, histories = self.streams, self.histories.of(collective.group)
        calls = dict(self.histories.calls(collective.group, collective.sequence))
        behind = [rank for rank, call in calls.items() if streams.is_behind_another(rank, call)]
        wait.targets = wait.inferred = set(map(streams.vertex_of, behind))
        wait.doubts = (MAY_RUN_BESIDE,) if behind else ()
        if any(h.ends_unread and rank not in calls for rank, h in histories.items()):
            wait.unread = f"which call each member issued as collective {collective.sequence}"
