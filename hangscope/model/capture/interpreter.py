"""What a Python interpreter tells of itself, and of the frameworks that run in it."""

from typing import Annotated, Literal

from msgspec import Meta

from hangscope.model.capture.base import MAX_RANKS, Frame, Index, Rank, Value
from hangscope.model.privacy import (
    Address,
    DataPath,
    ErrorText,
    Name,
    Public,
    SourceText,
    Symbol,
)


class AsyncTask(Value, frozen=True):
    """A live task of asyncio, and what it awaits."""

    name: Name
    # It awaits other tasks, a lock, room in a queue, an item, or an event or a bare future.
    kind: Literal["tasks", "lock", "room", "item", "signal", "other", "running", "ready"]
    call: Symbol = ""  # such as Lock.acquire
    frame: Frame | None = None  # the program's innermost
    variable: SourceText | None = None  # that refers to the lock, queue or event
    # Places in EventLoop.tasks: the awaited tasks, a lock's holders, or with `failed`, other users.
    awaits: tuple[Index, ...] = ()
    any_of: bool = False
    failed: Index | None = None  # into EventLoop.failed: a task that used the same object


class FailedTask(Value, frozen=True):
    """A task of asyncio that ended with an exception which nobody has retrieved."""

    name: Name
    error: ErrorText
    frame: Frame | None = None


class EventLoop(Value, frozen=True):
    tasks: tuple[AsyncTask, ...] = ()
    failed: tuple[FailedTask, ...] = ()
    left_out: int = 0  # live tasks beyond those that were read


class ThreadPool(Value, frozen=True):
    size: int  # the most threads that it starts
    threads: tuple[int, ...] = ()
    queued: int = 0  # tasks that have not started
    starved: tuple[int, ...] = ()  # those of its threads that wait for one of those tasks


class JaxState(Value, frozen=True):
    """What jax.distributed was told of a process."""

    rank: Rank
    world_size: Annotated[int, Meta(ge=0, le=MAX_RANKS)]
    port: int  # of the coordinator


class DaskThread(Value, frozen=True):
    """A thread that runs a task of Dask's, or a client's program."""

    tid: int
    task: Name | None = None  # its key
    frame: Frame | None = None  # the program's innermost, with the file that pickling removed
    has_slot: bool = False  # it counts against its worker's threads, unlike a task that seceded
    awaits: Name | None = None  # the lock, event, queue or variable whose method it is in
    holds: tuple[Name, ...] = ()  # the taken locks and semaphores that its frames refer to


class DaskScheduler(Value, frozen=True):
    workers: int = 0
    paused: int = 0  # of those workers, as is the next
    silent: int = 0
    lost: int = 0  # the workers that it removed without their asking
    assigned: int = 0  # tasks, as are the next two
    queued: int = 0
    unrunnable: int = 0
    needs: Name | None = None  # the restrictions of one of those
    taken_locks: tuple[Name, ...] = ()


class DaskState(Value, frozen=True):
    """What Dask's `distributed` holds in a process. The numbers are sums over its workers."""

    workers: int = 0
    slots: int = 0
    ready: int = 0  # tasks that lack only a slot
    finished: int = 0  # tasks, and a scheduler's transitions of tasks
    advanced: bool = False  # that number grew during the window
    threads: tuple[DaskThread, ...] = ()
    scheduler: DaskScheduler | None = None


class ZmqSocket(Value, frozen=True):
    """A socket of ZeroMQ, with the endpoint that it last bound or connected to."""

    kind: Public  # such as REQ
    fd: int  # on which a thread waits for it
    transport: Name = ""
    address: Address | None = None  # for TCP
    path: DataPath | None = None  # for the other transports


class PythonState(Value, frozen=True):
    """What an interpreter said of itself."""

    error: ErrorText | None = None  # its main thread's uncaught exception: `ValueError: no data`
    error_stack: Index | None = None  # into Node.stacks
    handles_signals: bool = False  # the program has a signal handler of its own
    replaced_workers: int = 0  # of the pool that it waits for, other than by maxtasksperchild


class PythonWait(Value, frozen=True):
    """What a sleeping Python thread waits for, beyond what its stack shows."""

    threads: tuple[int, ...] | None = None  # the lock's holder, or all that must end
    lock: SourceText | None = None  # the name of a variable that refers to the lock
    seconds_left: int | None = None  # of a sleep
