"""What text says of a process, before it becomes a capture's records."""

from dataclasses import dataclass, field

from hangscope.model.capture import File, Frame, Syscall

MAX_FRAMES = 256
MAX_THREADS = 256


@dataclass(frozen=True)
class Origin:
    """Whose text this is, as far as prefixes, headings and file names tell."""

    ranks: tuple[int, ...] = ()  # several, under a heading such as "ranks 1-3"
    pid: int | None = None
    host: str = ""
    label: str = ""
    is_many: bool = False  # as under the heading "all other ranks"

    def over(self, weaker: "Origin") -> "Origin":
        """With what this one does not know taken from the other."""
        return Origin(
            self.ranks or weaker.ranks,
            self.pid or weaker.pid,
            self.host or weaker.host,
            self.label or weaker.label,
            self.is_many,
        )


@dataclass
class SavedFrame:
    frame: Frame
    is_python: bool = False
    values: dict[str, str] = field(default_factory=dict)  # arguments and locals, as printed


@dataclass
class SavedThread:
    tid: int | None = None
    name: str = ""
    frames: list[SavedFrame] = field(default_factory=list)  # innermost first
    syscall: Syscall | None = None
    is_running: bool | None = None
    holds_gil: bool = False

    def add(self, frame: SavedFrame) -> None:
        if len(self.frames) < MAX_FRAMES:
            self.frames.append(frame)


@dataclass
class TimedOutWork:
    """What NCCL's watchdog says of one process group on one rank."""

    group: str | None = None  # the name that its members share
    description: str = ""
    operation: str | None = None
    sequence: int | None = None
    elements: int | None = None
    last_enqueued: int | None = None


@dataclass
class SavedProcess:
    origin: Origin
    command: tuple[str, ...] = ()
    threads: list[SavedThread] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    fatal_error: str | None = None  # the signal or exception of which it died
    timed_out: bool = False  # it gave up waiting for other ranks
    work: list[TimedOutWork] = field(default_factory=list)
    is_hearsay: bool = False  # a launcher reported its death, and it left no word of its own

    def new_thread(self, tid: int | None = None, name: str = "") -> SavedThread:
        thread = SavedThread(tid, name)
        if len(self.threads) < MAX_THREADS:
            self.threads.append(thread)
        return thread
