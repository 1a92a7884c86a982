"""The sections of a 64-bit ELF file, without reading the rest of it."""

import os
import struct
from typing import NamedTuple

COMPRESSED = 0x800
_SECTION = struct.Struct("<I4xQ8xQQ24x")


class Section(NamedTuple):
    name: bytes
    start: int  # in the file, as is the next
    end: int
    inflated_size: int  # 0 unless it is compressed


def sections_of(fd: int) -> list[Section]:
    """Empty for a file that has none that can be read."""
    try:
        table, count, names_index = struct.unpack("<40xQ12xHH", os.pread(fd, 64, 0))
        headers = list(_SECTION.iter_unpack(os.pread(fd, count * _SECTION.size, table)))
        names = headers[names_index][2]
        return [
            Section(
                os.pread(fd, 32, names + name).partition(b"\0")[0],
                start,
                start + size,
                int.from_bytes(os.pread(fd, 8, start + 8), "little") if flags & COMPRESSED else 0,
            )
            for name, flags, start, size in headers
        ]
    except (OSError, OverflowError, IndexError, struct.error):
        return []
