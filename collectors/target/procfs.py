"""Reading /proc, where anything can vanish or be denied."""

import os
import re
from collections.abc import Iterator
from sys import intern

from hangscope.model.verbose import log

from .interface import Mapping

PAGE = os.sysconf("SC_PAGE_SIZE")
PAGEMAP_PAGES = 1 << 16
_PRESENT_RUN = re.compile(rb"[\x80-\xff]+")  # the top byte of each pagemap entry


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


def read(path: str) -> str:
    """Empty where the file is gone or denied."""
    try:
        with open(path, "rb", buffering=0) as file:
            return text_of(file.readall())
    except PermissionError:
        log.debug("could not read %s: permission denied", path)
        return ""
    except OSError:
        return ""


def link(path: str) -> str | None:
    try:
        return text_of(os.readlink(os.fsencode(path)))
    except OSError:
        return None


def numbered_entries(path: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(path) if name.isdigit())
    except OSError:
        return []


def children(pid: int) -> list[int]:
    tids = numbered_entries(f"/proc/{pid}/task")
    lists = (read(f"/proc/{pid}/task/{tid}/children") for tid in tids)
    return [int(child) for text in lists for child in text.split()]


def code_and_shared_mappings(pid: int) -> list[Mapping]:
    return parse_mappings(read(f"/proc/{pid}/maps"), permissions="..x.|...s")


def parse_mappings(text: str, permissions: str = "....") -> list[Mapping]:
    """The rows of a `maps` file whose permissions match a pattern."""
    row = rf"\n(\w+)-(\w+) ({permissions}) (\w+) (\S+ \d+) *(.*)"
    # Every rank has the same names, and hundreds of them.
    return [
        Mapping(
            int(start, 16), int(end, 16), intern(mode), int(offset, 16), intern(file), intern(path)
        )
        for start, end, mode, offset, file, path in re.findall(row, f"\n{text}", re.ASCII)
    ]


def resident_runs(pagemap: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The starts and ends of the runs of pages in a range that are in memory."""
    for first in range(start // PAGE, end // PAGE, PAGEMAP_PAGES):
        entries = os.pread(pagemap, min(PAGEMAP_PAGES, end // PAGE - first) * 8, first * 8)
        for run in _PRESENT_RUN.finditer(entries[7::8]):
            yield (first + run.start()) * PAGE, (first + run.end()) * PAGE
