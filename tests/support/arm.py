"""Cross-compiled aarch64 code, laid out in memory as a process would have it."""

import os
import struct

from hangscope.collectors.arch.aarch64 import AARCH64
from hangscope.collectors.target.address_space import AddressSpace
from hangscope.collectors.target.elf import PT_LOAD, sections_of
from hangscope.collectors.target.interface import LoadedFile, Mapping
from support.mpis import build
from support.tools import run

BASE, SIZE = 0xFFFF_8000_0000, 1 << 18
PID, THREAD_POINTER = 4711, 0xFFFF_9000_0700


class ArmProcess:
    """A target.interface.Target with one library, whose imports are bound to its own exports."""

    architecture, main_thread = AARCH64, PID

    def __init__(self, *flags):
        options = ("-shared", "-fPIC", "-nostdlib", "-march=armv8.2-a", *flags)
        self._path = build("arm_library.c", "aarch64-linux-gnu-gcc", *options)
        listed = run(["aarch64-linux-gnu-nm", "-D", "--defined-only", self._path]).stdout
        rows = map(str.split, listed.splitlines())
        self.symbols = {name: BASE + int(offset, 16) for offset, _, name in rows}
        self.memory, file = bytearray(SIZE), self._path.read_bytes()
        table, count = struct.unpack_from("<32xQ16xH", file)
        for kind, start, at, size in struct.iter_unpack("<I4xQQ8xQ16x", file[table:][: 56 * count]):
            if kind == PT_LOAD:
                self.memory[at : at + size] = file[start : start + size]
        relocations = run(["aarch64-linux-gnu-objdump", "-R", self._path]).stdout
        for row in map(str.split, relocations.splitlines()):
            if len(row) == 3 and row[1].startswith("R_AARCH64"):
                target = self.symbols[row[2].partition("@")[0]]
                struct.pack_into("<Q", self.memory, int(row[0], 16), target)
        with self._path.open("rb") as opened:
            (stubs,) = (found for found in sections_of(opened.fileno()) if found.name == b".plt")
        self.stubs = range(BASE + stubs.start, BASE + stubs.end)
        self.space = AddressSpace(self)

    def address_of(self, name):
        return self.space.common(self.symbols[name])

    def read(self, address, size):
        return bytes(self.memory[address - BASE :][:size]) if address >= BASE else b""

    def mappings(self):
        return [Mapping(BASE, BASE + SIZE, "rwxp", 0, "", str(self._path))]

    def loaded_files(self):
        return [LoadedFile(str(self._path), "", BASE, BASE + SIZE)]

    def open_file(self, path):
        return os.open(path, os.O_RDONLY)

    def harmless_runs(self, _mapping, start, end):
        return [(start, end)]

    def thread_pointer(self, _tid):
        return THREAD_POINTER
