"""What a reader may ask of a process, whether it is alive or lies in a core file."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from hangscope.model.proctext import RawSyscall

from ..arch.record import Architecture, Registers

STACK_BYTES = 32 << 10  # of a snapshot
RED_ZONE = 128  # the bytes under the stack pointer that a function may use

# From a path as the process names it to a read-only descriptor. Raises OSError.
OpenFile = Callable[[str], int]


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file: str  # device and inode
    path: str


class LoadedFile(NamedTuple):
    """An executable or library, from its first mapping to its last."""

    path: str
    file: str  # device and inode
    start: int
    end: int


class Snapshot(NamedTuple):
    """A thread's registers and the top of its stack, at one moment."""

    registers: Registers
    stack_start: int
    stack: bytes
    syscall: RawSyscall | None
    asleep: bool = False  # in that syscall, where only its pc and stack pointer are known
    taken: float | None = None  # by the monotonic clock, for a live thread

    def copied(self, address: int, size: int) -> bytes:
        """Empty for what lies outside the copy."""
        at = address - self.stack_start
        return self.stack[at : at + size] if 0 <= at <= len(self.stack) - size else b""


class Target(Protocol):
    """Read-only. Threads are known by the kernel's numbers for them."""

    architecture: Architecture
    main_thread: int

    def read(self, address: int, size: int) -> bytes:
        """Short or empty where memory ends."""

    def mappings(self) -> list[Mapping]:
        """In order of address."""

    def loaded_files(self) -> list[LoadedFile]:
        """In order of address, which puts the executable first."""

    def harmless_runs(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, int]]:
        """The starts and ends of the parts of a range that can be read with no effect."""

    def borrowed_pages(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, bytes]]:
        """Parts of a range of shared memory, by address, as other processes have them in use."""

    def open_file(self, path: str) -> int:
        """See OpenFile."""

    def asleep_in(self, tid: int) -> RawSyscall | None:
        """Returns None for a thread that is running. Raises OSError."""

    def thread_pointer(self, tid: int) -> int | None:
        """Where the thread's own storage is."""

    def is_stopped(self, tid: int) -> bool:
        """Whether the thread cannot run for now, whatever it waits for."""

    def close(self) -> None: ...
