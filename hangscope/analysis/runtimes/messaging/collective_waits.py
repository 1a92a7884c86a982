"""The waits of ranks in collectives. Each collective is one point, which waits for the absent."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hangscope.analysis.blame.needs import Collective
from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IDLING, WORKING, ThreadState
from hangscope.analysis.recorded.differences import divergence_on
from hangscope.analysis.recorded.histories import Histories
from hangscope.analysis.runtimes.messaging.amounts import disagreements
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import FINALIZE, meaning_of
from hangscope.model.capture import Communicator
from hangscope.model.ranksets import unfold, without

_MAY_BE_COMPLETE = Doubt("they may be the whole group, and wait for no other rank", grave=True)


class CollectiveKey(NamedTuple):
    """What the members of one collective agree on. A field that was not read is None."""

    name: str
    members: str | None
    context: int | None
    root: int | None

    @property
    def point(self) -> Waitpoint:
        return Waitpoint("collective", self, self.name)

    @property
    def text(self) -> str:
        return self.name if self.root is None else f"{self.name} (root {self.root})"

    @property
    def is_on_everyone(self) -> bool:
        return self.name == FINALIZE or meaning_of(self.name).kind == "startup"

    @property
    def unread(self) -> str | None:
        """Return what would be needed to tell it from another call of its name."""
        if self.is_on_everyone:
            return None
        if self.members is None or self.context is None:
            return f"the communicator of {self.name}"
        lacks_root = self.root is None and meaning_of(self.name).rooted
        return f"the root of {self.name}" if lacks_root else None

    def may_be(self, other: "CollectiveKey") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))


def collective_of(thread: ThreadState) -> CollectiveKey:
    name = thread.doing.replace("MPI_Init_thread", "MPI_Init")
    root = thread.call.root if thread.call else None
    return CollectiveKey(name, thread.group.members, thread.group.context, root)


class CollectiveWaits:
    def __init__(self, launch: Launch, histories: Histories) -> None:
        self._launch, self._histories = launch, histories
        self.waiters: dict[CollectiveKey, list[Waiter]] = defaultdict(list)
        self.left_out_by: dict[CollectiveKey, frozenset[int]] = {}  # where the facts can tell

    def add(self, waiter: Waiter) -> None:
        self.waiters[collective_of(waiter.thread)].append(waiter)

    def note_left_out(self, calls: list[Collective], culprits: frozenset[int]) -> None:
        """Remember the culprits that left a call out, so that only they are said to be awaited."""
        for call in calls:
            if call.made_it and (skipped := call.missing & culprits):
                self.left_out_by[collective_of(call.thread)] = skipped

    def waits(self) -> Iterator[Wait]:
        vague = [collective for collective in self.waiters if collective.unread]
        for collective, waiters in self.waiters.items():
            candidates = self.waiters if collective.unread else vague
            alike = [
                other for other in candidates if other != collective and other.may_be(collective)
            ]
            yield self._wait_for_absent(collective, alike)
            for waiter in waiters:
                yield Wait(waiter.vertices, [collective.point], closed=True)

    def _wait_for_absent(self, collective: CollectiveKey, alike: list[CollectiveKey]) -> Wait:
        """Return a collective's wait for its absent members.

        The second argument has the keys that may be the same collective, whose ranks count as
        present.
        """
        meaning = meaning_of(collective.name)
        inside = [waiter for key in (collective, *alike) for waiter in self.waiters[key]]
        present = {state.rank for waiter in inside for state in waiter.states}
        members = unfold(collective.members) if collective.members else self._launch.everyone
        absent = without(members, present)
        wait = Wait([collective.point], absent, may_end=meaning.kind == "startup")
        if collective.is_on_everyone or collective.members is not None:
            wait.closed = True
            # Members may have left any other collective already, so one of the absent may do.
            wait.any_of = not meaning.synchronising and not collective.is_on_everyone
            if wait.any_of:
                wait.targets = self._narrowed(absent, inside)
        else:
            # A rank that is alone in it needs some other rank. Several may be the whole group.
            wait.any_of, wait.inferred = True, absent
            wait.doubts = (_MAY_BE_COMPLETE,) if len(present) > 1 and absent else ()
        if alike or wait.inferred or not absent:
            wait.unread = next(filter(None, (key.unread for key in (collective, *alike))), None)
        sizes = (waiter.thread.call and waiter.thread.call.size for waiter in inside)
        if not absent and meaning.same_size and None in sizes:
            wait.unread = wait.unread or f"the size of {collective.name}"
        # While a member is elsewhere, those inside may be in different rounds of the call.
        is_complete = not absent and not collective.unread
        pairs = disagreements(self.waiters[collective]) if is_complete else []
        if any(0 in (pair.sent, pair.expected) for pair in pairs):
            wait.endless = True  # one end has no message at all, and the other waits for it
        if is_complete and self._are_out_of_step(inside[0].thread.group):
            wait.endless = True
        return wait

    def _are_out_of_step(self, group: Communicator) -> bool:
        """Say whether the recorded calls show that members in one call are in different rounds."""
        logs = self._histories.logs_on(group) if self._histories.recorded else []
        return len({log.count for log in logs}) > 1 and bool(divergence_on(self._histories, group))

    @cached_property
    def _at_work(self) -> frozenset[int]:
        return self._launch.ranks_that_are(*WORKING, *IDLING)

    def _narrowed(self, absent: frozenset[int], inside: list[Waiter]) -> frozenset[int]:
        """Return those of the absent members that the call needs now.

        While all the absent are held up too, they stay part of the deadlock: which side is wrong
        depends on where they all are.
        """
        needed = absent & _needed_by(inside)
        is_local = inside[0].thread.meaning.among_neighbours
        if needed and (is_local or absent & self._at_work):
            return needed
        return absent


def awaited_by(waiters: list[Waiter]) -> frozenset[int]:
    """Return the ranks that their calls are known to need now."""
    calls = (waiter.thread.call for waiter in waiters if waiter.thread.call)
    return frozenset(rank for call in calls for rank in call.awaits or ())


def _needed_by(waiters: list[Waiter]) -> frozenset[int]:
    """Return the ranks that the calls are known to await, or else their neighbours."""
    if awaited := awaited_by(waiters):
        return awaited
    calls = [waiter.thread.call for waiter in waiters if waiter.thread.call]
    if any(call.sources is None or call.targets is None for call in calls):
        return frozenset()
    return frozenset(r for call in calls for r in (*(call.sources or ()), *(call.targets or ())))
