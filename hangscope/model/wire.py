"""The messages between the login node and a collector.

The login side writes a Request line. The collector answers with reports, each of which replaces
the one before. After `sampled` it watches until it reads FINISH, which is sent once every node
has its first sample, so that the windows of all nodes overlap. End of input ends the collector.

A collector that meets an unknown library first asks about it with a Learning, and is sent a Lesson.
"""

import base64
import binascii
import zlib
from typing import Literal

import msgspec

from hangscope.model.capture import Node, Record

FINISH = b"finish\n"
LESSON = b"lesson "
MARKER = b"@hangscope "
OWN_PROCESS = "HANGSCOPE_COLLECTOR"  # in the environment of all that we start on a job's nodes
CONTAINER_USER = -1  # in place of a uid: whoever runs the job in the container
CHUNK = 720  # srun keeps lines of different nodes apart only up to about 1 kB
MAX_REPORT_BYTES = 256 << 20
PTRACE_DENIED = "no stacks or syscalls: ptrace is denied"
DENIED_IN_POD = (
    "Add SYS_PTRACE to the container's securityContext.capabilities, if it runs as root. Otherwise "
    "have each rank call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY), and keep it dumpable."
)
NO_MEMORY = "too little memory is free beside the job"
NO_SYSCALL_FILE = "this kernel has no /proc/PID/syscall, as under gVisor"
NO_WATCHPOINTS = (
    "Ask for kernel.perf_event_paranoid=2 or less, and a container that allows perf_event_open. "
    "Until then a deadlock beside busy ranks is only `stalled`."
)

Stage = Literal["started", "listed", "sampled", "done"]


class Selector(Record):
    """Which of a user's processes are the job. Their descendants belong to it too."""

    environment: dict[str, list[str]] = {}  # every variable has one of its values
    pids: dict[str, list[int]] = {}  # by host
    contacts: list[str] = []  # a launcher's HOST:PORT, which its daemons name or are connected to
    any_parallel_job: bool = False
    whole_container: bool = False  # all in the collector's container, but for visitors' shells
    step: str | None = None
    whole_steps: list[str] = []  # of Slurm, as JOB.STEP, whatever variables their tasks have
    may_run_in_logins: bool = False  # on a node with nothing else, SSH sessions are the job
    slurm_sluids: dict[str, str] = {}  # the job id for each SLUID, which names a cgroup from 26.05
    observer: tuple[str, int] | None = None  # the host and pid of the `attach` command itself


class Request(Record):
    uid: int
    selector: Selector
    window: float
    seconds: float  # for the first sample, and again for the last
    outputs: list[str] = []
    light: bool = False  # answer at once, with traffic totals alone
    tries_watchpoint: bool = False  # on the collector itself, for `doctor`
    verbose: bool = False  # send the log along
    with_source: bool = True  # read source text, and the values of variables
    source_folders: list[str] = []  # in which to look for source files first
    folds: bool = False  # send each node folded, as a large job needs
    layouts: dict[str, bytes] = {}  # what is known of libraries; see collectors/runtimes
    shares_learning: bool = False  # ask the other nodes about a library before learning it


class RankTraffic(Record):
    """A rank's running totals. Two of them differ if a message passed at any time between them."""

    pid: int
    world_size: int | None
    shared: int | None  # a digest of the memory that it shares with other ranks
    connections: list[tuple[str, str, int]]  # the two ends, and the bytes carried


class Daemon(Record):
    """One of the user's launchers on a node, of this job or another."""

    pid: int
    is_selected: bool
    connections: list[tuple[str, str]]  # the near end and the far one


class Learning(Record):
    """A node needs the layouts of a library. Or, with `layouts`, it has learned what it could."""

    library: str
    layouts: dict[str, bytes] | None = None


class Lesson(Record):
    """Names the node that is to learn a library, or else gives what that node has learned."""

    library: str
    learner: str | None = None
    layouts: dict[str, bytes] = {}


class Report(Record):
    stage: Stage
    node: Node
    traffic: list[RankTraffic] = []
    log: list[str] = []  # the lines since the report before
    daemons: list[Daemon] = []
    layouts: dict[str, bytes] = {}  # what the node has learned of libraries
    folded: msgspec.Raw = msgspec.Raw()  # a FoldedNode; `node` then has only its host and window
    learning: Learning | None = None  # such a report says nothing else, and replaces none


def encode_lesson(lesson: Lesson) -> bytes:
    return LESSON + msgspec.json.encode(lesson) + b"\n"


def encode_report(report: Report) -> bytes:
    text = base64.b64encode(zlib.compress(msgspec.json.encode(report), 3)) + b"."
    prefix = MARKER + report.node.host.encode() + b" "
    lines = (prefix + text[start : start + CHUNK] for start in range(0, len(text), CHUNK))
    # The first newline ends a login banner that has none.
    return b"\n" + b"\n".join(lines) + b"\n"


class DamagedReportError(Exception):
    """A report ended, and could not be decoded."""

    def __init__(self, host: str) -> None:
        self.host = host


class ReportReader:
    """Picks the reports out of a stream that may hold several nodes' lines and login banners."""

    def __init__(self) -> None:
        self._partial: dict[bytes, bytearray] = {}

    def feed(self, line: bytes) -> Report | None:
        """Return the report that this line completes, if any. Raises DamagedReportError."""
        host, _, chunk = line.partition(MARKER)[2].strip().partition(b" ")
        if not chunk:
            return None
        text = self._partial.setdefault(host, bytearray())
        text += chunk
        if not chunk.endswith(b".") and len(text) < MAX_REPORT_BYTES:
            return None
        del self._partial[host]
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_REPORT_BYTES)
            return msgspec.json.decode(data, type=Report)
        except (binascii.Error, zlib.error, msgspec.DecodeError, UnicodeError, RecursionError):
            raise DamagedReportError(host.decode(errors="replace")) from None
