"""A rank's communication calls, and what its MPI library and the recorder hold."""

from typing import Literal

from hangscope.model.capture.base import Index, Rank, RankOrAny, Value
from hangscope.model.privacy import (
    Name,
    Numbers,
    Public,
)


class Communicator(Value, frozen=True):
    members: Numbers | None = None  # world ranks, folded
    context: int | None = None  # with the members, the same on every rank
    name: Name | None = None


class PendingCollective(Value, frozen=True):
    """A nonblocking or persistent collective."""

    name: Public | None = None  # of the call that started it
    root: Rank | None = None
    sequence: int | None = None  # its number among those on its communicator, from 1
    awaits: tuple[Rank, ...] | None = None  # the ranks from which it needs something now


class Operation(Value, frozen=True):
    """One message that a call waits for, or with no `kind` perhaps a collective."""

    kind: Literal["send", "recv"] | None = None
    peer: RankOrAny | None = None
    tag: int | Literal["any"] | None = None
    size: int | None = None  # bytes
    communicator: Index | None = None  # into Node.communicators
    collective: PendingCollective | None = None


class Share(Value, frozen=True):
    """The bytes that a collective moves between this rank and each of a run of world ranks."""

    first: Rank
    last: Rank
    size: int


class Call(Value, frozen=True):
    name: Public
    communicator: Index | None = None
    root: Rank | None = None
    size: int | None = None
    operations: tuple[Operation, ...] | None = None  # None where they could not be read
    awaits: tuple[Rank, ...] | None = None  # the ranks from which a collective needs something now
    message_tag: int | None = None  # the library's own tag on the messages of that collective
    sends: tuple[Share, ...] | None = None  # leaves out the ranks that get nothing
    receives: tuple[Share, ...] | None = None
    sources: tuple[Rank, ...] | None = None  # of a neighbourhood collective
    targets: tuple[Rank, ...] | None = None  # of that, or of a one-sided call
    sequence: int | None = None  # a collective's number in its group, where the runtime keeps one
    in_loop: bool | None = None  # whether the program's code can come round to this call again
    after_wildcard: bool = False  # the same function may have received from MPI_ANY_SOURCE before


class Window(Value, frozen=True):
    """A rank's open epochs on a one-sided window. Each is None where it could not be read."""

    communicator: Index | None = None  # only its members are known
    locked: tuple[Rank, ...] | None = None  # the targets that it has locked, or is locking
    posted: tuple[Rank, ...] | None = None  # the group of its MPI_Win_post
    started: tuple[Rank, ...] | None = None  # the group of its MPI_Win_start


class CollectiveCount(Value, frozen=True):
    communicator: Index
    started: int  # nonblocking and persistent collectives, since the communicator was made


class RecordedCall(Value, frozen=True):
    """A call that `hangscope run --record` noted, or all the calls that were like it."""

    name: Public
    stack: Index | None = None  # into Node.stacks: the frames that made it
    communicator: Index | None = None
    kind: Literal["send", "recv"] | None = None  # None for a collective
    peer: RankOrAny | None = None  # or the root
    tag: int | Literal["any"] | None = None
    count: Index | None = None  # how often it was made
    first: Index | None = None  # for a collective, its first number on the communicator, from 1


class CollectiveHistory(Value, frozen=True):
    """The collectives that a rank has begun on one communicator."""

    communicator: Index
    count: Index
    sites: tuple[RecordedCall, ...] = ()  # the lines that made them
    latest: bytes = b""  # their sites and roots in order: see recording/collective_order.py


class CallHistory(Value, frozen=True):
    """What the recorder holds in a rank."""

    recent: tuple[RecordedCall, ...] = ()  # oldest first
    collectives: tuple[CollectiveHistory, ...] = ()
    messages: tuple[RecordedCall, ...] = ()  # counted by line and envelope, the latest last
    has_all_messages: bool = False  # of wildcards, and of each peer and tag that is listed
    has_all_collectives: bool = False  # so it has made none on a communicator that is not listed


class MpiState(Value, frozen=True):
    """What a rank's MPI library holds besides its current call. No list is sure to be complete."""

    arrived: tuple[Operation, ...] | None = None  # and not received; each peer is the sender
    collective_messages: tuple[Operation, ...] | None = None  # likewise, with the library's tags
    posted: tuple[Operation, ...] = ()  # the program's requests that are not complete
    unstarted: tuple[Operation, ...] = ()  # its persistent requests that are not active
    collective_counts: tuple[CollectiveCount, ...] = ()
    windows: tuple[Window, ...] = ()
    # From the dynamic linker, which binds a function when it is first called.
    called: tuple[Public, ...] = ()
    never_called: tuple[Public, ...] = ()
    history: CallHistory | None = None
