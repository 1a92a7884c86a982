"""What text says of a process, before it becomes a capture's records."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from hangscope.model.capture import File, Frame, Syscall

MAX_FRAMES = 256
MAX_THREADS = 256
MAX_VALUES = 64  # of one frame
FRAMES_WITH_VALUES = 40  # the innermost; further out, only a frame with the rank keeps them
RANK_VARIABLE = re.compile(r"(my_?|world_|global_|mpi_?)?rank|my_?(id|pe)", re.IGNORECASE)
STARTS_OF_MAIN_THREADS = ("main", "MAIN__", "_start", "__libc_start_main", "<module>")


class Origin(NamedTuple):
    """Whose text this is, as far as prefixes, headings and file names tell."""

    ranks: tuple[int, ...] = ()  # several, under a heading such as "ranks 1-3"
    pid: int | None = None
    host: str = ""
    label: str = ""
    is_many: bool = False  # as under the heading "all other ranks"
    writer: str = ""  # what else in a prefix tells processes apart, such as a pod's name

    def over(self, weaker: "Origin") -> "Origin":
        """Return this origin, with what it does not know taken from the other."""
        return Origin(
            self.ranks or weaker.ranks,
            self.pid or weaker.pid,
            self.host or weaker.host,
            self.label or weaker.label,
            self.is_many,
            self.writer or weaker.writer,
        )


class SavedFrame(NamedTuple):
    frame: Frame
    is_python: bool = False
    values: Mapping[str, str] = MappingProxyType({})  # arguments and locals, as printed


@lru_cache(maxsize=1 << 16)
def bare_frame(frame: Frame, is_python: bool = False) -> SavedFrame:
    """Return a frame with no values. Equal ones are one object, which many stacks share."""
    return SavedFrame(frame, is_python)


@dataclass(slots=True)
class SavedThread:
    tid: int | None = None
    name: str = ""
    frames: list[SavedFrame] = field(default_factory=list)  # innermost first
    syscall: Syscall | None = None
    is_running: bool | None = None
    holds_gil: bool = False

    def add(self, frame: SavedFrame) -> None:
        is_far_out = frame.values and len(self.frames) >= FRAMES_WITH_VALUES
        if is_far_out and not any(map(RANK_VARIABLE.fullmatch, frame.values)):
            frame = bare_frame(frame.frame, frame.is_python)
        if len(self.frames) < MAX_FRAMES:
            self.frames.append(frame)

    def add_value(self, name: str, text: str) -> None:
        """Note a variable of the latest frame."""
        if self.frames and len(self.frames[-1].values) < MAX_VALUES and len(text) <= 40:
            latest = self.frames[-1]
            self.frames[-1] = latest._replace(values={**latest.values, name: text})


@dataclass
class SavedProcess:
    origin: Origin
    order: int  # among all the dumps in the text
    command: tuple[str, ...] = ()
    threads: list[SavedThread] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    fatal_error: str | None = None  # the signal or exception of which it died
    timed_out: bool = False  # it gave up waiting for other ranks
    follows_timeout: bool = False  # so whatever it died of is a consequence
    stopped_by: str | None = None
    stands_for: int | None = None  # the count of processes with this stack, if they have no names
    is_shared: bool = False  # it is the dump of several ranks
    is_hearsay: bool = False  # a launcher reported its death, and it left no word of its own

    def new_thread(self, tid: int | None = None, name: str = "") -> SavedThread:
        if self.threads and not self.is_main(last := self.threads[-1]):
            self._drop_values(last)
        thread = SavedThread(tid, name)
        if len(self.threads) < MAX_THREADS:
            self.threads.append(thread)
        return thread

    def is_main(self, thread: SavedThread) -> bool:
        if thread.name == "MainThread" or (thread.tid and thread.tid == self.origin.pid):
            return True
        return any(saved.frame.function in STARTS_OF_MAIN_THREADS for saved in thread.frames[-4:])

    @staticmethod
    def _drop_values(thread: SavedThread) -> None:
        """Save memory on a side thread, unless it is in an MPI call, whose arguments count."""
        if not any("MPI_" in (saved.frame.function or "") for saved in thread.frames):
            thread.frames = [bare_frame(saved.frame, saved.is_python) for saved in thread.frames]
