"""What is known of the members of a stuck collective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from hangscope.analysis.blame.needs import NOBODY, Collective, Deadlock, Ranks
from hangscope.analysis.blame.source_positions import Reading, at_collective, own_step
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.runtimes.messaging.libraries import Libraries
from hangscope.analysis.waiters import Waiter
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call
from hangscope.model.ranksets import unfold

MAX_READ = 32  # members of one collective whose source is consulted


@dataclass
class Members:
    """The evidence about one collective, and about the members that are not inside it."""

    deadlock: Deadlock
    libraries: Libraries
    call: Collective
    waiters: list[Waiter]
    awaited: Ranks  # those from which the libraries of the ranks inside need something now
    behind: Ranks = NOBODY  # those that have not started a nonblocking one, by their counters
    rivals: Ranks = NOBODY  # those that are in the same call with another root

    def __post_init__(self) -> None:
        call, self.launch = self.call, self.deadlock.analysis.launch
        self.first = self.waiters[0].state.rank or 0
        self.meaning = meaning_of(meaning_of(call.name).blocking_form or call.name)
        self.absent = (unfold(call.group.members or "") or self.launch.everyone) - call.inside
        self.never_called = self.libraries.that_never_called(call.name or "", self.absent)
        self.step = own_step(self.deadlock.routes, self.first, call.name, call.is_nonblocking)
        if self.step and call.is_nonblocking:
            call.path = self.step.path
        sample = sorted(self.absent, key=lambda rank: rank not in self.awaited)[:MAX_READ]
        self.source = {rank: self.read(rank) for rank in sample}

    def read(self, rank: int) -> Reading:
        path = self.call.path or self.call.thread.site.path
        return at_collective(self.deadlock.routes, rank, self.first, path, self.step)

    def where(self, holds: Callable[[Reading], bool]) -> Ranks:
        return frozenset(rank for rank, reading in self.source.items() if holds(reading))

    @cached_property
    def calls(self) -> dict[int, Call]:
        blocking = () if self.call.is_nonblocking else self.waiters
        return {rank: w.thread.call for w in blocking if w.thread.call for rank in w.ranks}

    @cached_property
    def tags(self) -> set[int | None]:
        """Return the tags of this collective's messages.

        Each kind of collective has a tag of its own on the library's messages.
        """
        return {call.message_tag for call in self.calls.values()} - {None}

    @cached_property
    def leaving(self) -> Ranks:
        return ranks_of(self.launch.ranks_where(lambda state: state.lead.meaning.leaving))

    @cached_property
    def vendor(self) -> str | None:
        library = self.launch.ranks[self.first].model.library
        return library.vendor if library else None
