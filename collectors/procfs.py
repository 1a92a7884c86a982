"""Reading /proc, where anything can vanish or be denied."""

import os
import re
from typing import NamedTuple

_MAPPING = re.compile(r"(\w+)-(\w+) (\S+) (\w+) (\S+ \d+) *(.*)\n", re.ASCII)


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file: str  # device and inode
    path: str


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


def read(path: str) -> str:
    """Empty where the file is gone or denied."""
    try:
        with open(path, "rb", buffering=0) as file:
            return text_of(file.readall())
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


def mappings(pid: int) -> list[Mapping]:
    return [
        Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), file, path)
        for start, end, permissions, offset, file, path in _MAPPING.findall(
            read(f"/proc/{pid}/maps")
        )
    ]
