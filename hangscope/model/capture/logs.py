"""A job's logs, and what the known messages in them say."""

from typing import Literal

from hangscope.model.capture.base import Rank, Record, Value
from hangscope.model.privacy import (
    DataPath,
    ErrorText,
    Name,
    Numbers,
    Output,
    Public,
)


class Log(Record):
    path: DataPath
    size: int = 0
    head: Output = ""
    middle: Output = ""  # excerpts
    tail: Output = ""  # empty where the head is the whole file
    age_seconds: int | None = None  # since it was last written; only for a live job's own output


Event = Literal[
    "waiting",  # the writer has waited long, and still does
    "waited",  # it gave up waiting
    "cut-off",  # it failed because another process did
    "absent",  # it gave up waiting for the awaited ranks
    "missing",  # it still waits for the awaited ranks
    "behind",  # the awaited ranks have launched fewer operations than the rest
    "ahead",  # or more
    "lost",  # the awaited ranks died, or no longer answer
    "differs",  # a rank's call or model is not that of another rank
    "crashed",  # the writer itself failed
    "progress",  # how many collectives the writer has issued and completed
    "folded",  # the same line of other ranks was left out of the log
]


class Report(Value, frozen=True):
    """What one known message in a dead job's log says. hangscope/logs/known lists the messages."""

    framework: Public
    event: Event
    text: ErrorText = ""  # the line; only the first few of each kind have it
    speaker: Rank | None = None  # in the world
    member: Rank | None = None  # the rank in its group that the message speaks of
    group: int | None = None  # a number that the members of a process group share; 0 by default
    description: Name = ""  # of the group
    awaited: tuple[Rank, ...] = ()
    operation: Public = ""
    shape: Numbers = ""  # of its tensor
    dtype: Name = ""
    elements: int | None = None
    count: int | None = None  # of those that came
    size: int | None = None  # of those that were expected
    sequence: int | None = None
    enqueued: int | None = None
    completed: int | None = None
