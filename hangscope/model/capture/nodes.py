"""What was captured on each node, and the whole capture."""

from collections.abc import Sequence

from hangscope.model.capture.base import (
    Record,
    Stack,
    Value,
)
from hangscope.model.capture.job import Job
from hangscope.model.capture.logs import Log, Report
from hangscope.model.capture.machine import Gpu, Machine
from hangscope.model.capture.messaging import (
    Communicator,
    MpiState,
)
from hangscope.model.capture.pace import (
    DataFile,
    Throttling,
)
from hangscope.model.capture.processes import (
    LockWait,
    Process,
)
from hangscope.model.capture.source import Excerpt, Scope
from hangscope.model.privacy import (
    CodePath,
    Host,
    Hosts,
    Numbers,
    Output,
    Public,
    Sentence,
    Setting,
)


class Gap(Value, frozen=True):
    hosts: Hosts
    what: Sentence
    remedy: Sentence
    ranks: Numbers = ""  # folded; only in a node's own gaps


class Node(Record):
    host: Host
    window: float = 0.0  # seconds watched; 0 for a single sample
    complete: bool = True  # whether every process of the job on this node is listed
    newcomers: int = 0  # processes of the job that started during the window
    new_launchers: int = 0  # launchers that did, such as the `srun` of a next step
    launch_exits: list[int] = []  # the statuses with which a script's launchers were seen to exit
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
