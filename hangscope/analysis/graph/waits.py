"""What a runtime hands to the graph."""

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from msgspec import Struct


class Waitpoint(NamedTuple):
    """Anything in the graph that is not a rank: a collective, thread, process, lock or pipe."""

    kind: str
    key: Hashable
    label: str


# A rank is its bare number, since a large job has a million of them.
Vertex = int | Waitpoint


class Doubt(NamedTuple):
    """Why a wait may yet end. A grave doubt is whether it is a wait for these targets at all."""

    text: str
    grave: bool = False


class Wait(Struct, gc=False):
    """Each of the waiters needs all the targets to go on, or with `any_of`, one of them.

    A vertex has at most one wait. With no wait, or no targets, it can go on.
    """

    waiters: Collection[Vertex]
    targets: Collection[Vertex] = ()
    any_of: bool = False
    # The targets are known to be all who could end it. Only a closed wait can be part of a proof.
    closed: bool = False
    inferred: Collection[Vertex] = ()  # those of the targets that were not read
    unread: str | None = None  # what was not read, where that leaves the cause open
    may_end: bool = False  # by itself and by design, so it is never part of a deadlock
    doubts: tuple[Doubt, ...] = ()  # it can be part of a deadlock, but not of a proved one
    endless: bool = False  # the waiter never goes on, whatever anyone does
    idle: bool = False  # the waiter only stands by: it counts for the proof, but is no cause
    lock: str | None = None  # what it wants of its own process's threads, where only they can help
    label: str = ""  # what is awaited, in words

    @property
    def is_certain(self) -> bool:
        """Tells whether nothing but its targets can end it."""
        return self.closed and not self.doubts

    def releases_needed(self, targets: int) -> int:
        """Returns how many of that many targets must go on before the waiter can."""
        if self.endless:
            return targets + 1
        if self.any_of:
            return 1
        return targets


def ranks_in(vertices: Iterable[Vertex]) -> frozenset[int]:
    return frozenset([vertex for vertex in vertices if isinstance(vertex, int)])


def is_point(vertex: Vertex, *kinds: str) -> bool:
    return isinstance(vertex, Waitpoint) and vertex.kind in kinds
