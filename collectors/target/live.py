"""A running process as a Target, through /proc and perf events."""

import ctypes
import os
import re
from functools import cached_property
from itertools import groupby

from hangscope.model.proctext import RawSyscall, parse_stat
from hangscope.model.verbose import Attempt

from ..arch.registry import HOST
from . import procfs
from .elf import with_plain_unwind_table
from .interface import LoadedFile, Mapping, Snapshot
from .live_thread import LiveThread
from .memory import LiveMemory, is_device

MAX_SIBLINGS, SIBLING_PID_REACH = 16, 2000
_PRIVATE_FILE = re.compile(r"\n(\w+)-(\w+) ..(.)p (\w+) (\S+ \d+) +(/.*|\[vdso\])", re.ASCII)


class LiveProcess:
    """See Target for what its methods do. Raises OSError if the memory is closed to us."""

    def __init__(self, pid: int) -> None:
        self.pid = self.main_thread = pid
        self.architecture = HOST
        self._memory = LiveMemory(pid)

    def close(self) -> None:
        self._memory.close()

    def read(self, address: int, size: int) -> bytes:
        return self._memory.read(address, size)

    def keep_present_state(self) -> None:
        self._memory.keep_present_state()

    def harmless_runs(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, int]]:
        return self._memory.harmless_runs(mapping, start, end)

    def mappings(self) -> list[Mapping]:
        return self._memory.mappings

    def loaded_files(self) -> list[LoadedFile]:
        # From the text itself: most ranks need no more of it, and each has hundreds of lines.
        rows = _PRIVATE_FILE.findall(f"\n{self._memory.maps}")
        loaded = []
        for path, run in groupby(rows, key=lambda row: row[-1]):
            starts, ends, executable, offsets, files, _ = zip(*run, strict=True)
            if "x" in executable and int(offsets[0], 16) == 0:
                loaded.append(LoadedFile(path, files[0], int(starts[0], 16), int(ends[-1], 16)))
        return loaded

    def borrowed_pages(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, bytes]]:
        if mapping.permissions != "rw-s" or is_device(mapping):
            return []
        pages = []
        for pid, theirs in self._siblings_mappings:
            shift = theirs.start - theirs.offset - (mapping.start - mapping.offset)
            low, high = max(start + shift, theirs.start), min(end + shift, theirs.end)
            if theirs.file != mapping.file or low >= high:
                continue
            with (
                Attempt(f"borrow shared pages from pid {pid}", OSError),
                open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap,
                open(f"/proc/{pid}/mem", "rb", buffering=0) as memory,
            ):
                for first, last in procfs.resident_runs(pagemap.fileno(), low, high):
                    pages.append((first - shift, os.pread(memory.fileno(), last - first, first)))
        return pages

    @cached_property
    def _siblings_mappings(self) -> list[tuple[int, Mapping]]:
        """The shared mappings of the nearest few processes that have the same parent."""
        stat = parse_stat(procfs.read(f"/proc/{self.pid}/stat"))
        found = []
        for pid in sorted(procfs.numbered_entries("/proc"), key=lambda n: abs(n - self.pid))[1:]:
            theirs = parse_stat(procfs.read(f"/proc/{pid}/stat"))
            if stat and theirs and theirs.parent == stat.parent:
                found.append(pid)
            if len(found) == MAX_SIBLINGS or abs(pid - self.pid) > SIBLING_PID_REACH:
                break
        maps = {pid: procfs.read(f"/proc/{pid}/maps") for pid in found}
        return [(pid, m) for pid in found for m in procfs.parse_mappings(maps[pid], "rw-s")]

    def open_file(self, path: str) -> int:
        return with_plain_unwind_table(open_file_of(self.pid, path))

    def thread(self, tid: int) -> LiveThread:
        return LiveThread(self.pid, tid, self._memory)

    def snapshot(self, tid: int) -> Snapshot:
        return self.thread(tid).snapshot()

    def asleep_in(self, tid: int) -> RawSyscall | None:
        return self.thread(tid).asleep_in()

    def stack_mapping(self, tid: int) -> Mapping | None:
        """Finds a thread's stack without its registers. glibc puts its descriptor on top of it."""
        if tid == self.main_thread:
            return next((m for m in reversed(self.mappings()) if m.path == "[stack]"), None)
        descriptor = self.thread_pointer(tid)
        mapping = self._memory.mapping_at(descriptor) if descriptor else None
        return mapping._replace(end=descriptor) if mapping and descriptor else None

    def thread_pointer(self, tid: int) -> int | None:
        if not HOST.thread_pointer_near:
            return None
        head, size = ctypes.c_size_t(), ctypes.c_size_t()
        number = HOST.syscall_numbers["get_robust_list"]  # which needs no stop
        ctypes.CDLL(None).syscall(number, tid, ctypes.byref(head), ctypes.byref(size))
        return HOST.thread_pointer_near(head.value, self.read)

    def is_stopped(self, tid: int) -> bool:
        return self.thread(tid).state() not in ("R", "S")

    def working_directory(self) -> str:
        return procfs.link(f"/proc/{self.pid}/cwd") or ""

    def thread_numbers(self) -> dict[int, int]:
        """Our number for each thread, by the process's own. They differ in a container."""
        tids = procfs.numbered_entries(f"/proc/{self.pid}/task")
        if procfs.link(f"/proc/{self.pid}/ns/pid") == procfs.link("/proc/self/ns/pid"):
            return {tid: tid for tid in tids}
        numbers = {}
        for tid in tids:
            status = procfs.read(f"/proc/{self.pid}/task/{tid}/status")
            if innermost := re.search(r"^NSpid:.*\b(\d+)$", status, re.MULTILINE):
                numbers[int(innermost[1])] = tid
        return numbers


def open_file_of(pid: int, path: str) -> int:
    """Opens a file as a process sees it, in its container. This needs no leave to trace it."""
    if path == procfs.link(f"/proc/{pid}/exe"):
        return os.open(f"/proc/{pid}/exe", os.O_RDONLY)  # even if it was deleted
    inside = f"/proc/{pid}/root{path}"
    return os.open(inside if os.path.exists(inside) else path, os.O_RDONLY)
