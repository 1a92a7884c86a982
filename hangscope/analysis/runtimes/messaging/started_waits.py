"""The waits for nonblocking and persistent collectives. They never match a blocking one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import networkx as nx

from hangscope.analysis.blame.needs import UNNAMED
from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import IN_CALL, ProcessState
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import Meaning, meaning_of
from hangscope.model.capture import Operation, PendingCollective
from hangscope.model.ranksets import unfold

_MAY_HAVE_STARTED = Doubt("the others may have started the collective already", grave=True)

Identity = tuple[str | None, int | None]  # a communicator's members and context


class Started(NamedTuple):
    """What the members of one nonblocking collective agree on.

    A field that was not read is None.
    """

    name: str | None
    root: int | None
    members: str
    context: int | None
    sequence: int | None  # its number among those on the communicator

    @property
    def text(self) -> str:
        name = self.name or UNNAMED
        return name if self.root is None else f"{name} (root {self.root})"

    @property
    def point(self) -> Waitpoint:
        return Waitpoint("collective", self, self.name or UNNAMED)

    def may_be(self, other: "Started") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self, other, strict=True))


class StartedWaits:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.waiters: dict[Started, list[Waiter]] = defaultdict(list)
        self.behind: dict[Started, frozenset[int]] = {}  # the members that have not started it
        self.circular: dict[Started, frozenset[int]] = {}  # members that await each other in it
        self._awaited: dict[Started, dict[int, tuple[int, ...]]] = defaultdict(dict)

    def point_for(self, waiter: Waiter, operation: Operation) -> Waitpoint | None:
        """Note that a waiter needs a request, and return its point if it is a collective of known
        members.
        """
        key = self.key_of(waiter.state, operation)
        if not key or not operation.collective:
            return None
        self.waiters[key].append(waiter)
        self._awaited[key][waiter.state.rank or 0] = operation.collective.awaits or ()
        return key.point

    def key_of(self, state: ProcessState, operation: Operation) -> Started | None:
        group, found = state.communicator(operation.communicator), operation.collective
        if not found or group.members is None:
            return None
        # One whose messages were not found is taken for the last that the rank started.
        sequence = found.sequence or started_count(state, (group.members, group.context))
        return Started(found.name, found.root, group.members, group.context, sequence)

    def awaited_in(self, key: Started) -> frozenset[int]:
        """Return the ranks from which its waiters need something now."""
        return frozenset().union(*self._awaited[key].values())

    def waits(self) -> Iterator[Wait]:
        """Call it once every waiter has been noted."""
        by_group: dict[Identity, list[Started]] = defaultdict(list)
        for key in self.waiters:
            by_group[key.members, key.context].append(key)
        for keys in by_group.values():
            yield from (self._wait_of(key, keys) for key in keys)

    def _wait_of(self, key: Started, on_its_group: list[Started]) -> Wait:
        alike = [other for other in on_its_group if other.may_be(key)]
        present = {rank for other_key in alike for w in self.waiters[other_key] for rank in w.ranks}
        present |= {rank for other, rank in self._posted[key.members] if other.may_be(key)}
        others = unfold(key.members) - present
        counts = {rank: self._count_of(rank, key) for rank in others}
        behind = self.behind[key] = frozenset(
            rank for rank, count in counts.items() if _is_behind(count, key)
        )
        awaits = {
            rank: ranks for other_key in alike for rank, ranks in self._awaited[other_key].items()
        }
        awaited = others & set().union(*awaits.values())
        wait = Wait([key.point], any_of=True, closed=True)
        if behind and _meaning(key).synchronising:
            wait.targets, wait.any_of = behind, False
        elif behind or awaited:
            wait.targets = (awaited & behind) or awaited or behind
        elif rivals := self._rivals(key, on_its_group):
            wait.targets = rivals
        else:
            # A member that has started it may owe it more, but one that is not in it must be why.
            wait.targets = wait.inferred = others
            if None in counts.values() or key.sequence is None:
                wait.doubts = (_MAY_HAVE_STARTED,)
        lacks_root = key.root is None and _meaning(key).rooted
        if not wait.targets and lacks_root and (circle := circle_in(self._launch, awaits)):
            self.circular[key], wait.endless = circle, True
        elif not wait.targets and any(other_key.name is None for other_key in alike):
            wait.unread = f"the name of {UNNAMED}"
        elif not wait.targets and lacks_root:
            wait.unread = f"the root of {key.name}"
        return wait

    def _rivals(self, key: Started, on_its_group: list[Started]) -> frozenset[int]:
        """Return the ranks that wait for another collective with the same number."""
        same_number = (other for other in on_its_group if other.sequence == key.sequence)
        rivals = (other for other in same_number if key.sequence and not other.may_be(key))
        return frozenset(rank for other in rivals for w in self.waiters[other] for rank in w.ranks)

    def _count_of(self, rank: int, key: Started) -> int | None:
        state = self._launch.ranks.get(rank)
        if state and key.name in library_of(state).never_called:
            count = started_count(state, (key.members, key.context))
            return 0 if count is None else count
        return started_count(state, (key.members, key.context)) if state else None

    @cached_property
    def _posted(self) -> dict[str, list[tuple[Started, int]]]:
        """Return the collectives that ranks have started and do not wait for, by their members.

        A rank that is in any call keeps its collectives going.
        """
        posted = defaultdict(list)
        for rank, state in self._launch.ranks.items():
            for operation in library_of(state).posted if state.status in IN_CALL else ():
                key = self.key_of(state, operation)
                is_awaited = any(op.collective for op in state.lead.operations)
                if key and not is_awaited:
                    posted[key.members].append((key, rank))
        return posted


def circle_in(launch: Launch, awaits: Mapping[int, Iterable[int]]) -> frozenset[int]:
    """Return the members of a rooted collective that wait for each other's data.

    With one root they never do, unless a network has lost their messages.
    """
    if len(launch.by_host) > 1:
        return frozenset()
    graph = nx.DiGraph([(rank, other) for rank, ranks in awaits.items() for other in ranks])
    parts = nx.strongly_connected_components(graph)
    return frozenset(rank for part in parts if len(part) > 1 for rank in part)


def pending_collective(state: ProcessState) -> PendingCollective | None:
    """Return the nonblocking collective that a rank waits for, if it waits for nothing else."""
    operations = state.lead.operations
    return operations[0].collective if len(operations) == 1 else None


def _meaning(key: Started) -> Meaning:
    return meaning_of(meaning_of(key.name).blocking_form)


def _is_behind(count: int | None, key: Started) -> bool:
    return count is not None and count < (key.sequence or 1)


def started_count(state: ProcessState, identity: Identity) -> int | None:
    """Return how many nonblocking collectives a rank has started on a communicator."""
    for entry in library_of(state).collective_counts:
        group = state.communicator(entry.communicator)
        if (group.members, group.context) == identity and group.context is not None:
            return entry.started
    return None
