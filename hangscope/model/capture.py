"""The evidence about a job. Bundles store these records, so fields may be added but not changed."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hangscope.model.privacy import (
    Account,
    Address,
    Argument,
    CodePath,
    DataPath,
    Dropped,
    ErrorText,
    Host,
    Hosts,
    LaunchName,
    Name,
    Numbers,
    Output,
    Public,
    Sentence,
    Setting,
    SourceText,
    Symbol,
    User,
)

MAX_RANKS = 1 << 22
Rank = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Index = Annotated[int, Meta(ge=0)]
RankOrAny = Rank | Literal["any"]
Role = Literal["rank", "launcher", "wrapper", "child", "other"]
Interruption = Literal["suspended", "completing"]
FileKind = Literal["file", "directory", "device", "pipe", "socket", "epoll", "other"]
Activity = Literal["waiting", "computing", "sleeping", "io", "paging", "blocked"]


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Value(Struct, omit_defaults=True, gc=False, frozen=True):
    pass


class Frame(Value, frozen=True):
    """One frame of a stack. A native one has a module and an offset, and a Python one neither."""

    function: Symbol | None = None
    file: CodePath | None = None
    line: int | None = None
    module: CodePath | None = None
    offset: int | None = None
    interrupted: bool = False  # by a signal, whose handler is the frames before this one


Stack = tuple[Frame, ...]  # innermost first


class Scope(Value, frozen=True):
    """The names of the numbers and booleans that a native or Python frame holds."""

    frame: Frame
    names: tuple[SourceText, ...]
    declared_later: tuple[SourceText, ...] = ()  # on the frame's line or below, by the debug info


class Variables(Value, frozen=True):
    scope: Index  # into Node.scopes
    values: tuple[SourceText | None, ...]  # one a name: "11", "nan", "true"; None if not read


class Block(Value, frozen=True):
    """A loop or branch in the source."""

    kind: Literal["loop", "branch"]
    first: int  # a line, as are the rest
    last: int
    tests: tuple[int, ...] = ()  # where it is decided whether to enter, repeat or leave it
    names: tuple[SourceText, ...] = ()  # that those tests use
    counters: tuple[SourceText, ...] = ()  # the variables to which a loop adds one
    index: SourceText | None = None  # of a counted loop, if it later tells how far the loop went
    condition: SourceText | None = None  # that holds in a branch, spelled as for a Guard
    # Each variable of a loop's tests that the loop adds another variable to, with that other.
    increments: tuple[tuple[SourceText, SourceText], ...] = ()


class Guard(Value, frozen=True):
    """A branch of the source that decides whether a call is made.

    Its condition is a Python expression, in which RANK and SIZE are those of the world, and
    UNKNOWN is a variable that changes on the way. It is None where it was not understood.
    """

    line: int  # of the `if`, for all of its arms
    condition: SourceText | None = None


class SourceCall(Value, frozen=True):
    """A communication call in the function of an excerpt, or in a helper or macro that it uses."""

    name: Symbol  # such as MPI_Send, whatever the language
    line: int  # in the excerpt's function, as is the next
    last: int  # where the statement ends
    order: Literal["earlier", "here", "later", "other arm"]  # as seen from the excerpt's line
    repeats: bool = False  # a loop holds both the call and the excerpt's line
    has_own_loop: bool = False
    guards: tuple[Guard, ...] = ()  # without those that also hold the excerpt's line
    # The arguments, spelled like a guard's condition.
    peer: SourceText | None = None  # or the root
    tag: SourceText | None = None
    group: SourceText | None = None


class Excerpt(Value, frozen=True):
    """The source around the line of a frame."""

    file: CodePath
    line: int
    text: tuple[tuple[int, SourceText], ...] = ()  # numbered lines; none in a public copy
    enclosing: tuple[Block, ...] | None = None  # innermost first; None where not understood
    is_newer: bool = False  # the file changed after the program was built, or a script started
    unset: tuple[SourceText, ...] = ()  # variables that are not shown to have a value at this line
    calls: tuple[SourceCall, ...] = ()  # the nearest, in the order of the source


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


class IssuedCall(Value, frozen=True):
    """One entry of PyTorch's Flight Recorder."""

    name: Public  # such as dist.all_reduce
    order: int  # among the calls of all the rank's groups
    sequence: int | None = None  # among the group's collectives, from 1; None for a message
    finished: bool = False
    elements: int | None = None  # of all its inputs
    dtype: Public | None = None
    peer: Rank | None = None  # of a message
    stack: Index | None = None  # into Node.stacks: the Python frames that issued it
    received: int | None = None  # the elements of all its outputs, for an all-to-all
    number: int | None = None  # of a message among those to, or from, its peer in the group
    batch: int | None = None  # the order of the first of the messages that start together with it
    started: bool = False  # its GPU was seen to begin it, which PyTorch notes only on request


class GroupHistory(Value, frozen=True):
    """One process group, as one of its members has it."""

    communicator: Index
    backend: Public | None = None
    issued: int | None = None  # the sequence number of its last collective; 0 before the first
    calls: tuple[IssuedCall, ...] = ()  # oldest first: the latest, and the first unfinished ones
    is_whole: bool = False  # the recorder had overwritten nothing, so messages have their numbers
    ends_unread: bool = False  # nothing noted which calls ended, so `finished` says nothing


class TorchState(Value, frozen=True):
    """What torch.distributed holds in a process."""

    rank: Rank
    world_size: Annotated[int, Meta(ge=0, le=MAX_RANKS)] | None = None
    groups: tuple[GroupHistory, ...] = ()
    advanced: bool = False  # the rank, or one of its calls, got on during the window
    uses_graphs: bool = False  # CUDA graphs, whose collectives PyTorch neither records nor counts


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


class Gpu(Value, frozen=True):
    index: int
    name: Public = ""
    busy_percent: int | None = None
    pids: tuple[int, ...] = ()  # that compute on it
    fault: Public | None = None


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


class Mount(Value, frozen=True):
    point: DataPath
    filesystem: Public
    source: Dropped = ""
    free_bytes: int | None = None
    total_bytes: int | None = None


class Interface(Value, frozen=True):
    name: Name
    addresses: tuple[Address, ...] = ()  # with prefix lengths
    up: bool = True
    mtu: int = 0


class Machine(Record):
    architecture: Public = ""
    cpu_vendor: Public = ""
    cpu_model: Public = ""
    cpus: int = 0
    kernel: Public = ""
    os: Public = ""
    memory_bytes: int = 0
    memory_available_bytes: int = 0
    cgroup_memory_bytes: int | None = None
    cgroup_memory_limit: int | None = None
    oom_kills: int | None = None  # in the job's cgroup
    ptrace_scope: int | None = None
    has_watchpoints: bool | None = None  # whether the kernel lends a debug register
    interfaces: list[Interface] = []
    fabric_devices: list[Name] = []
    mounts: list[Mount] = []


class Log(Record):
    path: DataPath
    size: int = 0
    head: Output = ""
    middle: Output = ""  # excerpts
    tail: Output = ""  # empty where the head is the whole file
    age_seconds: int | None = None  # since it was last written; only for a live job's own output


class Gap(Value, frozen=True):
    hosts: Hosts
    what: Sentence
    remedy: Sentence
    ranks: Numbers = ""  # folded; only in a node's own gaps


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


class Node(Record):
    host: Host
    window: float = 0.0  # seconds watched; 0 for a single sample
    complete: bool = True  # whether every process of the job on this node is listed
    newcomers: int = 0  # processes of the job that started during the window
    new_launchers: int = 0  # those of them that are launchers, such as the `srun` of a next step
    machine: Machine | None = None
    processes: list[Process] = []
    stacks: list[Stack] = []
    scopes: list[Scope] = []
    excerpts: list[Excerpt] = []
    missing_sources: list[CodePath] = []  # source files of the program's frames that were not found
    communicators: list[Communicator] = []
    mpi_states: list[MpiState] = []
    environments: list[dict[Setting, Setting]] = []
    limits: list[dict[Public, int]] = []
    lock_waits: list[LockWait] = []
    gpus: list[Gpu] = []
    nccl_report: Output | None = None  # from NCCL's RAS service, about the whole job
    # For the shared pages that changed during the window, the pids that have each mapped in.
    # None where shared memory could not be watched.
    shared_activity: list[tuple[int, ...]] | None = None
    fabric_packets: int = 0  # node-wide, during the window
    # Whether the node has RDMA ports, and those count for them all. Older collectors do not say.
    fabric_watched: bool | None = None
    throttling: Throttling | None = None
    data_files: list[DataFile] = []  # those that were written last
    logs: list[Log] = []  # moved to the capture on arrival
    gaps: list[Gap] = []


PodProblem = Literal[
    "pending", "not-created", "evicted", "oom-killed", "restarting", "failed", "completed"
]


class PodTrouble(Value, frozen=True):
    """What Kubernetes says of a pod that does not run, or has been started again."""

    pod: Host
    problem: PodProblem
    is_down: bool  # its container does not run, or keeps restarting
    reason: Public = ""  # one word, such as Unschedulable
    message: Dropped = ""
    seconds_ago: int | None = None  # when it ended, or began to wait
    exit_code: int | None = None
    container: Name = ""  # that ended
    restarts: int = 0
    waiting_reason: Public = ""  # such as CrashLoopBackOff
    memory_limit: Public = ""
    events: tuple[Dropped, ...] = ()
    has_warnings: bool = False  # a pod that is Pending without any is only on its way
    earlier_pod: Host = ""  # to which it happened, where `pod` has replaced that
    log: DataPath = ""  # of the container that ended


class Job(Record):
    id: Numbers
    name: Name = ""
    scheduler: Public | None = None
    user: User = ""
    account: Account = ""
    state: Public = ""
    hosts: list[Host] = []
    command: Dropped = ""
    outputs: list[DataPath] = []
    exclusive: bool | None = None
    # Set where the scheduler has taken the job off its CPUs, or is ending it.
    interruption: Interruption | None = None
    pod_troubles: list[PodTrouble] = []
    elapsed_seconds: int | None = None  # when the capture began
    cpus: int | None = None  # that the scheduler has given it


class Capture(Record):
    job: Job
    taken: Numbers = ""  # ISO 8601
    window: float = 0.0  # as asked for
    nodes: Sequence[Node] = []  # a list, or for a large job folding.outlines.FoldedNodes
    silent_hosts: list[Host] = []  # did not answer at all, as opposed to refusing us
    logs: list[Log] = []
    gaps: list[Gap] = []
    reports: list[Report] = []
    is_saved: bool = False  # put together from text and core files, and not by collectors
    seconds: float = 0.0  # from `taken` to the arrival of the last node's report
