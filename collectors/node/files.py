"""Open files, sockets and locks. No open file is itself opened, read or examined."""

import os
import re
from collections.abc import Iterable, Mapping

from hangscope.model.capture import File, LockWait, Socket
from hangscope.model.proctext import parse_file

from ..target import procfs

MAX_FILES = 4096
_LOCK = re.compile(r"^(\d+): +(-> )?\S+ +\S+ +\S+ +(-?\d+) ", re.MULTILINE)


def open_files(pid: int, sockets: Mapping[str, Socket]) -> tuple[list[File], int]:
    """The first MAX_FILES, and how many there are."""
    fds = procfs.numbered_entries(f"/proc/{pid}/fd")
    return describe_files(pid, fds[:MAX_FILES], sockets), len(fds)


def describe_files(pid: int, fds: Iterable[int], sockets: Mapping[str, Socket]) -> list[File]:
    """Those of the descriptors that are still open."""
    files = []
    for fd in fds:
        target = procfs.link(f"/proc/{pid}/fd/{fd}")
        if target is None:
            continue
        is_socket = target.startswith("socket:")
        file = parse_file(fd, target, "" if is_socket else procfs.read(f"/proc/{pid}/fdinfo/{fd}"))
        file.tcp = sockets.get(target)
        files.append(file)
    return files


def mark_directory_stdin(pid: int, files: list[File]) -> None:
    """The one exception: it takes a stat, so it can block."""
    if (
        files
        and files[0].fd == 0
        and files[0].kind == "file"
        and os.path.isdir(f"/proc/{pid}/fd/0")
    ):
        files[0].kind = "directory"


def lock_waits(pids: set[int]) -> list[LockWait]:
    """Which of these processes wait for a lock on a file, and who holds it."""
    holders: dict[str, int] = {}
    waits = []
    for number, waiting, pid in _LOCK.findall(procfs.read("/proc/locks")):
        if not waiting:
            holders[number] = int(pid)
        elif int(pid) in pids and (holder := holders.get(number, 0)) > 0:
            waits.append(LockWait(int(pid), holder, procfs.read(f"/proc/{holder}/comm").strip()))
    return waits
