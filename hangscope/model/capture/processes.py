"""A process, with its threads and open files."""

from typing import Annotated, Literal

from msgspec import Meta

from hangscope.model.capture.base import MAX_RANKS, Index, Rank, Record, Value
from hangscope.model.capture.interpreter import (
    DaskState,
    EventLoop,
    JaxState,
    PythonState,
    PythonWait,
    ThreadPool,
    ZmqSocket,
)
from hangscope.model.capture.messaging import Call
from hangscope.model.capture.pace import Profile
from hangscope.model.capture.source import Variables
from hangscope.model.capture.torch import TorchState
from hangscope.model.privacy import (
    Address,
    Argument,
    CodePath,
    DataPath,
    ErrorText,
    LaunchName,
    Name,
    Numbers,
    Public,
)

Role = Literal["rank", "launcher", "wrapper", "child", "other"]
FileKind = Literal["file", "directory", "device", "pipe", "socket", "epoll", "other"]


class Syscall(Value, frozen=True):
    name: Public
    fds: tuple[int, ...] = ()  # those it waits on
    timed: bool = False  # it returns by itself
    owner: int | None = None  # the thread that holds the awaited mutex, or is being joined
    child: int | None = None
    path: DataPath | None = None
    spinning: bool = False  # caught in passing, not asleep in it


class PolledFile(Value, frozen=True):
    """A file that a waiting loop keeps looking at."""

    path: DataPath
    exists: bool | None = None
    age_seconds: int | None = None
    holders: tuple[int, ...] = ()  # the other processes of the node that have it open


class Thread(Record):
    tid: int
    name: Name = ""
    state: Public = ""
    wchan: Public | None = None
    syscall: Syscall | None = None
    other_syscalls: tuple[Syscall, ...] = ()  # that it also spins through
    stack: Index | None = None  # into Node.stacks, as are the next three
    other_stacks: tuple[Index, ...] = ()  # also seen during the window
    python_stack: Index | None = None
    earlier_python_stack: Index | None = None  # only where it differs
    variables: tuple[Variables, ...] = ()  # of the program's frames, innermost first
    earlier_variables: tuple[Variables, ...] = ()  # only where it moved during the window
    variables_interval: float | None = None  # the seconds between those two readings
    profile: Profile | None = None  # of a rank's main thread, unless the job stood still
    holds_gil: bool = False
    python_wait: PythonWait | None = None
    event_loop: EventLoop | None = None  # that it runs
    torch_call: Call | None = None  # what it waits for in torch.distributed, as far as was read
    call: Call | None = None
    lost_sight: bool = False  # it ran on after the last sample of its stack
    samples: int = 0
    samples_running: int = 0
    changes: int = 0  # between samples, in the frames and registers of the code that called MPI
    stayed_in_call: bool = False  # proved: its MPI call did not end during the window
    # Whether its library was caught waiting, and not working, both before and after the window.
    seen_waiting: bool | None = None
    # Whether it moved data, or was busy and changed its state. False for one that only spun.
    worked: bool | None = None
    # The other processes that could end its wait in the kernel. None unless all were found.
    partners: tuple[int, ...] | None = None
    only_reports: bool = False  # its code can do nothing but sleep and print
    polled_file: PolledFile | None = None
    cpu_ms: int = 0  # during the window, as is the next
    wakeups: int = 0
    total_cpu_ms: int = 0  # since it started

    @property
    def was_awake(self) -> bool:
        return bool(self.wakeups or self.samples_running)

    @property
    def mostly_ran(self) -> bool:
        return self.samples_running * 2 > self.samples


class Socket(Value, frozen=True):
    local: Address
    remote: Address
    state: Public
    unsent: int = 0
    unread: int = 0
    retransmits: int = 0
    moved: int = 0  # bytes, both ways, during the window
    lasting: bool = False  # in this state when the window began, too
    has_timeout: bool | None = None  # asked only of one that a thread is blocked on
    uncounted: bool = False  # its bytes could not be counted, so `moved` says nothing
    held_outside: bool = False  # a process that is not the job's has this end too
    only_small_passed: bool | None = None  # of its segments; asked only of one that retransmits


class File(Record):
    fd: int
    kind: FileKind
    target: DataPath
    writable: bool = False
    position: int | None = None
    advanced: int = 0  # how far the position moved during the window
    lock: Literal["read", "write"] | None = None  # held through this fd
    watches: tuple[int, ...] = ()  # the fds in an epoll set
    tcp: Socket | None = None


class Library(Value, frozen=True):
    vendor: Public
    version: Public | None = None
    path: CodePath = ""
    fabric: tuple[Public, ...] = ()  # the network plug-ins that are loaded


class Process(Record):
    pid: int
    parent: int = 0
    name: Name = ""
    role: Role = "other"
    rank: Rank | None = None  # wrappers and children carry their rank's
    world: LaunchName | None = None  # the same for all ranks of one launch
    world_size: Annotated[int, Meta(ge=0, le=MAX_RANKS)] | None = None
    local_size: int | None = None  # how many of them the launcher put on this node
    step: Numbers | None = None
    command: tuple[Argument, ...] = ()
    executable: CodePath | None = None
    state: Public = ""
    age_seconds: int = 0
    tracer: Name | None = None
    dumping_core: bool = False
    affinity: Numbers | None = None
    environment: Index | None = None  # into Node.environments
    limits: Index | None = None  # into Node.limits
    library: Library | None = None
    holds_window_lock: bool = False
    mpi_state: Index | None = None  # into Node.mpi_states
    python: PythonState | None = None
    thread_pools: tuple[ThreadPool, ...] | None = None
    jax: JaxState | None = None
    dask: DaskState | None = None
    zmq_sockets: tuple[ZmqSocket, ...] | None = None
    torch: TorchState | None = None
    library_size: int | None = None  # the size of MPI_COMM_WORLD, as the library has it
    thread_multiple: bool | None = None  # whether several threads may call MPI at once
    threads: list[Thread] = []
    files: list[File] = []
    file_count: int = 0
    io_bytes: int = 0  # read and written during the window
    total_io_bytes: int = 0  # since it started
    children_cpu_ms: int = 0  # of the children that it reaped during the window
    total_children_cpu_ms: int = 0
    exit_status: int | None = None  # of a zombie, as wait(2) gives it
    is_spawned: bool = False  # by MPI_Comm_spawn
    memory_growth: int = 0  # bytes that became resident during the window
    caught_signals: Annotated[int, Meta(ge=0)] | None = None  # bit N-1 stands for signal N
    timers: int | None = None  # POSIX timers, armed or not
    # Only what a dead job left behind tells these.
    fatal_error: ErrorText | None = None  # the signal or exception of which it died
    timed_out: bool = False  # it gave up waiting for other ranks
    stopped_by: Public | None = None  # a signal
    stands_for: int | None = None  # how many processes have this stack, where only that is known
    stands_for_many: bool = False  # its stack was given as that of "all other ranks"


class LockWait(Value, frozen=True):
    waiter: int
    holder: int
    holder_name: Name = ""
