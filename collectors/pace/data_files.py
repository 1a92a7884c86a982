"""When the job last wrote to a data file. Only the files' times are asked for, which may block."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from hangscope.model.capture import DataFile, Process
from hangscope.model.verbose import Attempt

from ..deadline import within
from ..target import procfs

SECONDS = 1
MAX_OPEN_FILES, MAX_ENTRIES, MAX_KEPT = 64, 500, 3
# Libraries keep their shared memory and their sessions in files of their own.
_NO_DATA = re.compile(r"^/(dev|proc|sys|memfd:)|/(ompi|openmpi|pmix|prte)[.-]|\(deleted\)$")
_OTHER_OUTPUT = re.compile(r"^\.|^hangscope-|\.(out|err|log|[oe]\d+|swp)$")


def last_written(processes: Sequence[Process]) -> list[DataFile]:
    """Returns the newest of the files that are open for writing, and of those in rank 0's folder.

    It returns none where a filesystem does not answer."""
    found = within(SECONDS, lambda: _last_written(processes))
    return [] if isinstance(found, Exception) else found


def _last_written(processes: Sequence[Process]) -> list[DataFile]:
    programs = [process for process in processes if process.role != "launcher"]
    began = time.time() - max((process.age_seconds for process in processes), default=0)
    outputs = {file.target for process in processes for file in process.files if file.fd <= 2}
    opened = {
        file.target: f"/proc/{process.pid}/fd/{file.fd}"
        for process in programs
        for file in process.files
        if file.kind == "file" and file.writable
        if file.target not in outputs and not _NO_DATA.search(file.target)
    }
    found = _newest(dict(islice(opened.items(), MAX_OPEN_FILES)), 0, is_open=True)
    # All nodes may see one folder, so only one of them lists it.
    if rank := next((p for p in programs if p.role == "rank" and p.rank == 0), None):
        beside = {n: path for n, path in _entries(rank.pid) if n not in {*opened, *outputs}}
        found += _newest(beside, began, is_open=False)
    return found


def _entries(pid: int) -> Iterator[tuple[str, str]]:
    """Yields the name of each entry of a process's working folder, and a path to it."""
    folder = procfs.link(f"/proc/{pid}/cwd")
    with Attempt(f"list {folder}", OSError), os.scandir(f"/proc/{pid}/cwd") as entries:
        for entry in islice(entries, MAX_ENTRIES):
            name = os.path.join(folder or "", procfs.text_of(os.fsencode(entry.name)))
            if not _OTHER_OUTPUT.search(entry.name) and not _NO_DATA.search(name):
                yield name, entry.path


def _newest(paths: dict[str, str], began: float, is_open: bool) -> list[DataFile]:
    found = []
    for name, path in paths.items():
        with Attempt(f"find when {name} was written", OSError):
            status = os.stat(path, follow_symlinks=is_open)
            if status.st_mtime >= began and status.st_uid == os.getuid():
                found.append(DataFile(name, max(0, int(time.time() - status.st_mtime)), is_open))
    return sorted(found, key=lambda file: file.age_seconds)[:MAX_KEPT]
