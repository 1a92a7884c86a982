"""Which processes could end a thread's wait in the kernel.

A wait gets an answer only if its object has no name by which a newcomer could open it, and every
process that has the object now belongs to the job.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from hangscope.model.capture import File, Process, Thread
from hangscope.model.proctext import parse_fields, parse_syscall
from hangscope.model.syscall_names import EPOLLS, POLLS, READS, WRITES
from hangscope.model.verbose import Attempt

from ..target import procfs
from ..target.interface import Mapping
from .ways_out import has_timeout

FUTEX_PRIVATE = 128
# multiprocessing gives these a random name, which only the parent's family knows.
_FAMILY_SEMAPHORE = "sem.mp-"


class Partners:
    """`unix_peers` gives the far end of each Unix socket, by what their descriptors link to."""

    def __init__(self, processes: Sequence[Process], unix_peers: Callable[[], dict[str, str]]):
        self._job = {process.pid: process for process in processes}
        self._read_unix_peers = unix_peers

    def record(self) -> None:
        """Fills in `partners` for each thread that sleeps with no timeout, and `held_outside`."""
        for process in self._job.values():
            for file in process.files:
                if file.tcp and not self._holders[file.target].keys() <= self._job.keys():
                    file.tcp = replace(file.tcp, held_outside=True)
            # A thread that began after the listing has no record, and could do anything.
            tids = procfs.numbered_entries(f"/proc/{process.pid}/task")
            if not {thread.tid for thread in process.threads}.issuperset(tids):
                continue
            for thread in process.threads:
                with Attempt(f"find who could wake thread {thread.tid}", OSError):
                    if (pids := self._of_thread(process, thread)) is not None:
                        thread.partners = tuple(sorted(pids - {process.pid}))

    def _of_thread(self, process: Process, thread: Thread) -> set[int] | None:
        syscall = thread.syscall
        if thread.state != "S" or not syscall or syscall.timed or syscall.spinning:
            return None
        if syscall.name == "futex":
            return self._of_futex(process.pid, thread.tid)
        if syscall.name not in READS | WRITES | POLLS | EPOLLS:
            return None
        by_fd = {file.fd: file for file in process.files}
        fds = [fd for own in syscall.fds if own in by_fd for fd in by_fd[own].watches or (own,)]
        files = [by_fd[fd] for fd in fds if fd in by_fd]
        if len(files) < len(fds):
            return None
        # libuv's threads wake their loop through one. A fork that shares it shares the rest too.
        files = [file for file in files if file.target != "anon_inode:[eventfd]"]
        if not files or not all(map(_is_unnamed, files)):
            return None
        ends = [self._far_ends(process, file) for file in files]
        return set().union(*filter(None, ends)) if all(ends) else None

    def _of_futex(self, pid: int, tid: int) -> set[int] | None:
        raw = parse_syscall(procfs.read(f"/proc/{pid}/task/{tid}/syscall"))
        if not raw or not raw.arguments:
            return None
        address, operation = raw.arguments[:2]
        if operation & FUTEX_PRIVATE:
            return set()
        mappings = procfs.parse_mappings(procfs.read(f"/proc/{pid}/maps"))
        mapping = next((m for m in mappings if m.start <= address < m.end), None)
        if not mapping or "s" not in mapping.permissions:
            return set() if mapping else None
        users = self._mappers[mapping.file] | self._holders[mapping.path].keys()
        return None if _has_name(pid, mapping) or not users <= self._job.keys() else users

    def _far_ends(self, process: Process, file: File) -> set[int] | None:
        far_end = file.target if file.kind == "pipe" else self._unix_peers.get(file.target, "")
        holders = self._holders[far_end]
        if not holders.keys() <= self._job.keys() or any(map(self._is_inherited, holders.items())):
            return None
        if file.kind == "socket":
            return None if has_timeout(process.pid, file.fd) else set(holders)
        return {
            pid
            for pid, fds in holders.items()
            if any(bool(_flags(pid, fd) & os.O_ACCMODE) != file.writable for fd in fds)
        }

    def _is_inherited(self, holder: tuple[int, list[int]]) -> bool:
        """Tells whether the descriptors may have come from a parent whose own are closed to us."""
        pid, fds = holder
        parent = self._job[pid].parent
        if parent in self._job or procfs.numbered_entries(f"/proc/{parent}/fd"):
            return False
        return not all(_flags(pid, fd) & os.O_CLOEXEC for fd in fds)

    @cached_property
    def _unix_peers(self) -> dict[str, str]:
        return self._read_unix_peers()

    @cached_property
    def _holders(self) -> dict[str, dict[int, list[int]]]:
        return descriptors_on_node()

    @cached_property
    def _mappers(self) -> dict[str, set[int]]:
        """The processes that share each file's pages, by its device and inode."""
        found = defaultdict(set)
        for pid in _other_processes():
            for mapping in procfs.parse_mappings(procfs.read(f"/proc/{pid}/maps"), "...s"):
                found[mapping.file].add(pid)
        return found


def descriptors_on_node() -> dict[str, dict[int, list[int]]]:
    """Returns the descriptors of each process that we may look at, by what they link to."""
    found: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for pid in _other_processes():
        for fd in procfs.numbered_entries(f"/proc/{pid}/fd"):
            if target := procfs.link(f"/proc/{pid}/fd/{fd}"):
                found[target].setdefault(pid, []).append(fd)
    return found


def _other_processes() -> Iterable[int]:
    return (pid for pid in procfs.numbered_entries("/proc") if pid != os.getpid())


def _is_unnamed(file: File) -> bool:
    return file.target.startswith("pipe:") or (file.kind == "socket" and not file.tcp)


def _flags(pid: int, fd: int) -> int:
    return int(parse_fields(procfs.read(f"/proc/{pid}/fdinfo/{fd}")).get("flags", "0"), 8)


def _has_name(pid: int, mapping: Mapping) -> bool:
    """sem_open maps its file under a passing name, so the folder is searched for the inode."""
    if mapping.path.startswith("/dev/shm/"):
        inode = int(mapping.file.split()[1])
        with os.scandir(f"/proc/{pid}/root/dev/shm") as entries:
            names = [entry.name for entry in entries if entry.inode() == inode]
        return not all(name.startswith(_FAMILY_SEMAPHORE) for name in names)
    return not mapping.path.startswith(("/dev/zero", "/memfd:"))
