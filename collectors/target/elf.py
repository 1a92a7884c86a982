"""Two small tables of a 64-bit ELF file. A general ELF library takes longer to import than a node
takes to sample."""

import os
import struct
from typing import NamedTuple

from hangscope.model.syscalls import Read
from hangscope.model.verbose import Attempt

from ..words import from_bytes

COMPRESSED = 0x800
PT_LOAD, PT_GNU_EH_FRAME = 1, 0x6474E550
PAGE_BYTES = 4096
_SECTION_TABLE = struct.Struct("<40xQ12xHH")  # its offset and length, and which has the names
_SECTION = struct.Struct("<I4xQ8xQQ24x")  # name, flags, offset, size
_SEGMENT_TABLE = struct.Struct("<32xQ16xH")  # its offset and length
_SEGMENT = struct.Struct("<I12xQ32x")  # kind, address
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the one encoding of .eh_frame_hdr that linkers write


class Section(NamedTuple):
    name: bytes
    start: int  # in the file, as is the next
    end: int
    inflated_size: int  # 0 unless it is compressed


def sections_of(fd: int) -> list[Section]:
    """Empty for a file that has none that can be read."""
    with Attempt("read a file's sections", OSError, OverflowError, IndexError, struct.error):
        table, count, names_index = _SECTION_TABLE.unpack(os.pread(fd, _SECTION_TABLE.size, 0))
        headers = list(_SECTION.iter_unpack(os.pread(fd, count * _SECTION.size, table)))
        _, _, names_start, _ = headers[names_index]
        sections = []
        for name_offset, flags, start, size in headers:
            name = os.pread(fd, 32, names_start + name_offset).partition(b"\0")[0]
            inflated = from_bytes(os.pread(fd, 8, start + 8)) if flags & COMPRESSED else 0
            sections.append(Section(name, start, start + size, inflated))
        return sections
    return []


def function_starts(read: Read, base: int) -> list[int]:
    """Where each function of the image at `base` starts, in order, from its unwind table."""
    with Attempt("read an unwind table", struct.error):
        table, count = _SEGMENT_TABLE.unpack(read(base, _SEGMENT_TABLE.size))
        segments = list(_SEGMENT.iter_unpack(read(base + table, count * _SEGMENT.size)))
        lowest = min((address for kind, address in segments if kind == PT_LOAD), default=0)
        bias = base - (lowest - lowest % PAGE_BYTES)
        for kind, address in segments:
            header = bias + address
            if kind == PT_GNU_EH_FRAME and read(header, 4) == _SORTED_TABLE:
                entries = read(header + 12, 8 * from_bytes(read(header + 8, 4)))
                return [header + start for (start,) in struct.iter_unpack("<i4x", entries)]
    return []
