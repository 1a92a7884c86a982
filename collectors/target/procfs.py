"""Reading /proc, where anything can vanish or be denied."""

import os
import re
from typing import NamedTuple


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


def code_and_shared_mappings(pid: int) -> list[Mapping]:
    return parse_mappings(read(f"/proc/{pid}/maps"), permissions="..x.|...s")


def parse_mappings(text: str, permissions: str = "....") -> list[Mapping]:
    row = rf"\n(\w+)-(\w+) ({permissions}) (\w+) (\S+ \d+) *(.*)"
    return [
        Mapping(int(start, 16), int(end, 16), mode, int(offset, 16), file, path)
        for start, end, mode, offset, file, path in re.findall(row, f"\n{text}", re.ASCII)
    ]
