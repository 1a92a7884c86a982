"""How a job spent the window, and what held it back."""

from typing import Literal

from hangscope.model.capture.base import Index, Value
from hangscope.model.privacy import (
    DataPath,
    Name,
    Public,
)

Activity = Literal["waiting", "computing", "sleeping", "io", "paging", "blocked"]


class Interval(Value, frozen=True):
    """How a thread spent one part of the window, in milliseconds."""

    length: int
    waiting: int  # in calls that wait for other ranks, with or without a CPU
    own: int  # outside such calls, and without the time in which it wanted a CPU and had none
    queued: int  # for a CPU, in such calls or outside them
    samples: int


class Place(Value, frozen=True):
    """Where a thread spent a part of the window."""

    stack: Index  # into Node.stacks: the program's own frames
    permille: int
    activity: Activity | None = None  # not known of a Python stack
    call: Public | None = None


class Neighbour(Value, frozen=True):
    """A process outside the job that ran on a rank's CPUs."""

    cpu_percent: int
    is_bound: bool  # to no more CPUs than the rank has
    name: Name = ""  # empty for another user's, which has no pid here either
    pid: int | None = None


class Profile(Value, frozen=True):
    """How a rank's main thread spent the window, and what kept it from its CPU."""

    halves: tuple[Interval, ...] = ()  # empty where its samples could not be placed
    places: tuple[Place, ...] = ()
    python_places: tuple[Place, ...] = ()
    revisited: tuple[Index, ...] = ()  # into Node.stacks: lines that it kept coming back to
    ended_calls: int = 0  # how often it was seen to leave a call that waits for other ranks
    is_rough: bool = False  # without perf events, a running thread shows only its latest calls
    cpu_percent: int = 0  # of all the process's threads, as is the next
    queued_percent: int = 0
    busy_threads: int = 0
    major_faults: int = 0
    swapped_bytes: int = 0
    neighbours: tuple[Neighbour, ...] = ()


class Throttling(Value, frozen=True):
    """A cgroup's limit on CPU time, which the job ran into during the window."""

    cpus: float
    percent: int  # of the cgroup's periods


class DataFile(Value, frozen=True):
    path: DataPath
    age_seconds: int  # since it was last written
    is_open: bool = False  # for writing; any other only lies in a rank's working folder
