"""What the ranks of a deadlock need from each other. Each runtime reads its waits into these."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hangscope.analysis.blame.routes import Routes
from hangscope.analysis.graph.waits import Vertex, ranks_in
from hangscope.analysis.job.states import ProcessState, ThreadState
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.capture import Communicator, Operation, Stack
from hangscope.model.ranksets import unfold

Ranks = frozenset[int]
NOBODY: Ranks = frozenset()
UNNAMED = "a nonblocking collective"


@dataclass(eq=False, kw_only=True, slots=True)
class Need:
    """A stuck operation, and the position of each rank that has yet to do its part in it."""

    inside: Ranks  # the ranks that it holds up
    before: Ranks = NOBODY  # they will do their part once they can go on
    past: Ranks = NOBODY  # they never will
    unknown: Ranks = NOBODY
    any_of: bool = False  # the part of one of them is enough
    thread: ThreadState  # of one of the ranks inside
    evidence: tuple[str, ...] = ()  # for these positions

    @property
    def missing(self) -> Ranks:
        return self.before | self.past | self.unknown

    @property
    def line(self) -> Hashable:
        """The same for all needs that one line of the program gave rise to."""
        return self.thread.doing, self.thread.site.location


class Difference(NamedTuple):
    """How the call that some ranks made in place of a collective differs from it."""

    what: str  # a value of `differ_in`
    text: str  # both calls in words, or the amounts
    evidence: str = ""
    is_inferred: bool = False  # from where the library's own messages went


@dataclass(eq=False, kw_only=True, slots=True)
class Collective(Need):
    """One call of a group. It is identified by the group, and by its number where it has one."""

    group: Communicator
    sequence: int | None = None
    name: str | None
    root: int | None = None
    is_nonblocking: bool = False
    made_it: Ranks = NOBODY  # the members that have done their part, and gone on
    may_have_made_it: Ranks = NOBODY
    instead: Difference | None = None  # what the missing members did, where that is known
    is_absence_inferred: bool = (
        False  # they are awaited, and nothing else shows that they skipped it
    )
    is_made_by_other_groups: bool = False  # at the same line, so it is the usual thing to do
    path: Stack = ()  # of the call that started a nonblocking one

    @property
    def label(self) -> str:
        return self.name or UNNAMED

    @property
    def text(self) -> str:
        return self.label if self.root is None else f"{self.label} (root {self.root})"

    @property
    def members(self) -> Ranks:
        return unfold(self.group.members or "")


@dataclass(eq=False, kw_only=True, slots=True)
class Message(Need):
    """One end of a message that lacks its other end.

    Nobody is inside a message that has arrived, or a receive that was only posted.
    """

    rank: int  # whose send or receive it is
    operation: Operation
    group: Communicator
    have_sent: Ranks = NOBODY  # the ranks that are known to have sent such a message earlier
    left_it_out: Ranks = NOBODY  # the ranks that are known to have avoided the other end's call
    lacks_other_end: bool = False  # the source shows no call that could complete it
    taken_by: str = ""  # the wildcard receive that is known to have taken the awaited message
    is_taken_by_any_source: bool = False
    is_taken_by_any_tag: bool = False

    @property
    def line(self) -> Hashable:
        return (self.thread.doing, self.thread.site.location) if self.inside else self.operation.tag


@dataclass
class Deadlock:
    """The core of one deadlock, with all that its ranks need."""

    analysis: WaitAnalysis
    core: set[Vertex]
    routes: Routes
    collectives: list[Collective] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    content_with_one: set[int] = field(default_factory=set)  # ranks that need only one of theirs
    # In a very large deadlock, the ranks that wait for messages whose needs were not read.
    left_aside: Ranks = NOBODY

    @cached_property
    def in_messages(self) -> Ranks:
        """The ranks that wait for a message."""
        return self.left_aside.union(*(message.inside for message in self.messages))

    @cached_property
    def needs(self) -> list[Need]:
        """With those of the ranks whose waits belong to another runtime."""
        read: list[Need] = [*self.collectives, *self.messages]
        held = set().union(*(need.inside for need in read))
        rest = self.analysis.states_in(ranks_in(self.core) - held - self.left_aside)
        return read + [self._foreign_need(s) for s in rest if not s.lead.meaning.leaving]

    @cached_property
    def needs_of(self) -> dict[int, list[Need]]:
        """The needs that hold each rank up. A rank that is shutting down has none."""
        found = defaultdict(list)
        for need in self.needs:
            for rank in need.inside:
                found[rank].append(need)
        return dict(found)

    def needs_of_all(self, ranks: Iterable[int]) -> list[Need]:
        return list(dict.fromkeys(need for rank in ranks for need in self.needs_of.get(rank, ())))

    def is_in_collective(self, rank: int) -> bool:
        """Say whether a rank waits for a collective of either form, other than its shutdown."""
        state = self.analysis.launch.ranks.get(rank)
        if not state or state.lead.meaning.leaving:
            return False
        return state.lead.meaning.is_collective or any(o.collective for o in state.lead.operations)

    def _foreign_need(self, state: ProcessState) -> Need:
        graph, awaited = self.analysis.graph, set[Vertex]()
        for target in graph.targets(state.vertex):
            awaited.update([target] if isinstance(target, int) else graph.targets(target))
        inside = frozenset([state.rank or 0])
        any_of = graph.wait_of(state.vertex).any_of
        return Need(
            inside=inside, unknown=ranks_in(awaited & self.core), any_of=any_of, thread=state.lead
        )
