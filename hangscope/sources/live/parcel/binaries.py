"""Programs and libraries, and the libraries that they need."""

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile

PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_NEEDED, DT_STRTAB, DT_SONAME = 1, 5, 14
MAX_NAME_BYTES = 4096
_SEGMENT_TABLE = struct.Struct("<32xQ16xH")  # its offset and length
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # kind, offset, address, size in the file


@dataclass(frozen=True)
class Binary:
    path: str
    soname: str
    needed: tuple[str, ...]
    loader: str | None
    # The offsets and sizes of what is loaded. Debug info and padding are most of some files.
    ranges: tuple[tuple[int, int], ...]

    def loaded_start(self) -> bytes:
        """Return the file up to the end of what is loaded."""
        with open(self.path, "rb") as file:
            return file.read(max(offset + size for offset, size in self.ranges))


@cache
def binary_at(path: str) -> Binary:
    """Read a 64-bit ELF file. For all of a parcel's, pyelftools takes longer than the packing."""
    with open(path, "rb") as file:
        read = partial(os.pread, file.fileno())

        def name_at(offset: int) -> str:
            return os.fsdecode(read(MAX_NAME_BYTES, offset).partition(b"\0")[0])

        table, count = _SEGMENT_TABLE.unpack(read(_SEGMENT_TABLE.size, 0))
        segments = list(_SEGMENT.iter_unpack(read(count * _SEGMENT.size, table)))
        loads = [segment[1:] for segment in segments if segment[0] == PT_LOAD]
        places = {kind: (size, offset) for kind, offset, _, size in segments}
        dynamic = struct.iter_unpack("<QQ", read(*places.get(PT_DYNAMIC, (0, 0))))
        tags = list(takewhile(lambda tag: tag[0], dynamic))
        address = dict(tags).get(DT_STRTAB, 0)
        names = next((o + address - at for o, at, size in loads if at <= address < at + size), 0)
        sonames = [name_at(names + at) for kind, at in tags if kind == DT_SONAME]
        return Binary(
            path,
            sonames[0] if sonames else os.path.basename(path),
            tuple(name_at(names + at) for kind, at in tags if kind == DT_NEEDED),
            name_at(places[PT_INTERP][1]) if PT_INTERP in places else None,
            ((0, table + count * _SEGMENT.size), *((offset, size) for offset, _, size in loads)),
        )


class Libraries:
    """The libraries that a process has loaded, which tell what the loader makes of each name."""

    def __init__(self, maps: str) -> None:
        rows = (line.split(maxsplit=5) for line in maps.splitlines())
        paths = {row[5] for row in rows if len(row) == 6 and "x" in row[1]}
        binaries = [binary_at(path) for path in sorted(paths) if os.path.isfile(path)]
        self.by_name = {os.path.basename(binary.path): binary for binary in binaries}
        self.by_name |= {binary.soname: binary for binary in binaries}

    def needed_by(self, binaries: Iterable[Binary]) -> list[Binary]:
        """Return all that these need, at any remove, each library after those that it needs."""
        seen: set[str] = set()

        def visit(binary: Binary) -> Iterator[Binary]:
            for name in binary.needed:
                if name not in seen:
                    seen.add(name)
                    library = self.by_name[os.path.basename(name)]
                    yield from visit(library)
                    yield library

        return [library for binary in binaries for library in visit(binary)]
