"""A few small tables of a 64-bit ELF file. A general ELF library takes longer to import than a node
takes to sample."""

import os
import re
import struct
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from hangscope.model.syscalls import Read
from hangscope.model.verbose import Attempt

from ..words import from_bytes, to_bytes
from .descriptors import memory_file

COMPRESSED = 0x800
SHT_PROGBITS, SHT_X86_64_UNWIND = 1, 0x70000001
MAX_COPIED_BYTES = 64 << 20
DT_PLTRELSZ, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_STRSZ, DT_JMPREL = 2, 5, 6, 7, 8, 10, 23
DT_PLTGOT, DT_DEBUG = 3, 21
MAX_TABLE_BYTES = 32 << 20
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 4, 0x6474E550
PAGE_BYTES = 4096
_SECTION_TABLE = struct.Struct("<40xQ12xHH")  # its offset and length, and which has the names
_SECTION = struct.Struct("<I4xQ8xQQ24x")  # name, flags, offset, size
_SEGMENT_TABLE = struct.Struct("<32xQ16xH")  # its offset and length
_SEGMENT = struct.Struct("<I12xQ32x")  # kind, address
_RELOCATION = struct.Struct("<Q4xI8x")  # where, and which symbol
_SYMBOL = struct.Struct("<I2xH16x")  # its name, and its section or 0
_DEFINITION = struct.Struct("<I4xQ8x")  # a symbol's name and address
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the one encoding of .eh_frame_hdr that linkers write
# A note of the type NT_GNU_BUILD_ID: the lengths of its name and its value, the type and the name.
_BUILD_ID = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)


class Section(NamedTuple):
    name: bytes
    start: int  # in the file, as is the next
    end: int
    inflated_size: int  # 0 unless it is compressed


class Import(NamedTuple):
    name: str
    slot: int  # the word that holds its address
    is_lazy: bool  # the dynamic linker leaves it unbound until the first call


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


def exported_address(fd: int, name: bytes) -> int | None:
    """Where a library has a function that it exports, counted from its own start."""
    wanted = (section for section in sections_of(fd) if section.name in (b".dynsym", b".dynstr"))
    tables = {each.name: os.pread(fd, each.end - each.start, each.start) for each in wanted}
    with Attempt("read a file's exports", KeyError, struct.error):
        for start, address in _DEFINITION.iter_unpack(tables[b".dynsym"]):
            if address and tables[b".dynstr"].startswith(name + b"\0", start):
                return int(address)
    return None


def with_plain_unwind_table(fd: int) -> int:
    """The gold linker gives `.eh_frame` a section type of its own, which drgn passes over. For such
    a file, closes `fd` and returns a copy in memory with the usual type. Otherwise returns `fd`."""
    with Attempt("look at a file's unwind table", OSError, OverflowError, struct.error):
        table, count, _ = _SECTION_TABLE.unpack(os.pread(fd, _SECTION_TABLE.size, 0))
        types = struct.iter_unpack("<4xI56x", os.pread(fd, count * _SECTION.size, table))
        unusual = [index for index, (kind,) in enumerate(types) if kind == SHT_X86_64_UNWIND]
        size = os.fstat(fd).st_size
        if unusual and size <= MAX_COPIED_BYTES:
            copy = memory_file("elf")
            os.sendfile(copy, fd, 0, size)
            for index in unusual:
                os.pwrite(copy, to_bytes(SHT_PROGBITS, 4), table + index * _SECTION.size + 4)
            os.close(fd)
            return copy
    return fd


def function_starts(read: Read, base: int) -> list[int]:
    """Where each function of the image at `base` starts, in order, from its unwind table."""
    with Attempt("read an unwind table", struct.error):
        bias, segments = _segments(read, base)
        for kind, address in segments:
            header = bias + address
            if kind == PT_GNU_EH_FRAME and read(header, 4) == _SORTED_TABLE:
                entries = read(header + 12, 8 * from_bytes(read(header + 8, 4)))
                return [header + start for (start,) in struct.iter_unpack("<i4x", entries)]
    return []


def build_id(read: Read, base: int) -> bytes | None:
    """Return the linker's checksum of the image at `base`, if it has one."""
    with Attempt("read a file's build id", struct.error):
        bias, segments = _segments(read, base)
        for notes in (read(bias + address, 256) for kind, address in segments if kind == PT_NOTE):
            if found := _BUILD_ID.search(notes):
                return notes[found.end() :][: found[1][0]]
    return None


def imports_of(read: Read, base: int, loaded_at: int, marks: Sequence[bytes] = ()) -> list[Import]:
    """The symbols that the image at `base` takes from others, with their slots relative to it.

    `loaded_at` is where the process has the image. With `marks`, the list is empty unless some name
    holds one of them.
    """
    with Attempt("read a file's imports", struct.error, LookupError):
        bias, segments = _segments(read, base)
        entries = _dynamic_entries(read, bias, segments)
        if DT_STRTAB not in entries:
            return []

        def address_of(key: int) -> int:
            # glibc has added the load address to these; other linkers leave them.
            value: int = entries[key]
            return value - loaded_at + base if value >= loaded_at else value + bias

        names = read(address_of(DT_STRTAB), min(entries[DT_STRSZ], MAX_TABLE_BYTES))
        if marks and not any(mark in names for mark in marks):
            return []
        # The third word of the table is the binder, which only a lazily bound file gets.
        is_lazy = DT_PLTGOT in entries and any(read(address_of(DT_PLTGOT) + 16, 8))
        imports = []
        for table, size in ((DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)):
            if entries.get(size, 0) not in range(1, MAX_TABLE_BYTES):
                continue
            for slot, index in _RELOCATION.iter_unpack(read(address_of(table), entries[size])):
                if index:
                    symbol = read(address_of(DT_SYMTAB) + index * _SYMBOL.size, _SYMBOL.size)
                    start, section = _SYMBOL.unpack(symbol)
                    name = names[start : names.find(0, start)].decode(errors="replace")
                    if not section:
                        imports.append(Import(name, bias + slot, is_lazy and table == DT_JMPREL))
        return imports
    return []


def is_executable(read: Read, base: int) -> bool:
    """Say whether the image at `base` is a program. Only those have a slot for debuggers."""
    with Attempt("read a file's dynamic section", struct.error):
        return DT_DEBUG in _dynamic_entries(read, *_segments(read, base))
    return False


def _dynamic_entries(read: Read, bias: int, segments: list[tuple[int, int]]) -> dict[int, int]:
    dynamic = read(bias + dict(segments).get(PT_DYNAMIC, -bias), 4096)
    whole = dynamic[: len(dynamic) & -16]
    return dict(takewhile(lambda entry: entry[0], struct.iter_unpack("<QQ", whole)))


def _segments(read: Read, base: int) -> tuple[int, list[tuple[int, int]]]:
    """What to add to the file's own addresses, and each segment's kind and address."""
    table, count = _SEGMENT_TABLE.unpack(read(base, _SEGMENT_TABLE.size))
    segments = list(_SEGMENT.iter_unpack(read(base + table, count * _SEGMENT.size)))
    lowest = min((address for kind, address in segments if kind == PT_LOAD), default=0)
    return base - (lowest - lowest % PAGE_BYTES), segments
