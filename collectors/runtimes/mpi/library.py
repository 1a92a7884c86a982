"""Asking a rank's MPI library about its handles, in an emulator."""

import struct
from functools import cached_property
from typing import NamedTuple

from hangscope.model.mpi_names import is_core_library

from ...stacks.symbols import Binary, binary_of
from ...target.address_space import AddressSpace
from ...target.emulator import MAX_INSTRUCTIONS, EmulationError, Emulator, in_scratch
from ..libc import Libc

SECONDS = 8  # for one rank
HANDLE_REACH = 512  # how far into an object its first read may be
STEPS_PER_MEMBER = 2000


class Abi(NamedTuple):
    """The constants of mpi.h. Each family has kept them fixed for as long as it has existed."""

    handle_size: int
    world: int
    self: int
    byte: int
    null_request: int
    any_source: int
    proc_null: int
    tag_ub_key: int
    any_tag: int = -1
    thread_multiple: int = 3


MPICH = Abi(
    4,
    0x44000000,
    0x44000001,
    0x4C00010D,
    0x2C000000,
    any_source=-2,
    proc_null=-1,
    tag_ub_key=0x64400001,
)
_OPEN_MPI_OBJECTS = (
    "ompi_mpi_comm_world",
    "ompi_mpi_comm_self",
    "ompi_mpi_byte",
    "ompi_request_null",
)


def find_binary(space: AddressSpace) -> Binary | None:
    """A program that is linked statically is its own library."""
    images = [image for image in space.images if is_core_library(image.path)] or space.images[:1]
    binaries = (binary_of(space, image) for image in images)
    return next((binary for binary in binaries if binary.symbols_named("PMPI_Comm_size")), None)


class RankLibrary:
    """One rank's library. Its methods raise EmulationError."""

    def __init__(self, space: AddressSpace, tid: int, binary: Binary, libc: Libc) -> None:
        self.space, self._tid, self._binary, self._libc = space, tid, binary, libc
        self.abi = MPICH
        if binary.symbols_named(_OPEN_MPI_OBJECTS[0]):
            world, own, byte, null = (self.object_named(name) or 0 for name in _OPEN_MPI_OBJECTS)
            self.abi = Abi(8, world, own, byte, null, any_source=-1, proc_null=-2, tag_ub_key=0)

    def object_named(self, name: str) -> int | None:
        """The executable's copy, where it has one, is the one in use."""
        owners = (binary_of(self.space, self.space.images[0]), self._binary)
        symbols = (symbol for owner in owners for symbol in owner.symbols_named(name))
        return next((self.space.real(symbol.address) for symbol in symbols), None)

    @cached_property
    def emulator(self) -> Emulator:
        return self._libc.emulator(self.space, self._tid, SECONDS)

    @cached_property
    def out(self) -> int:
        """Room for results."""
        return self.emulator.allocate(4096)

    def fresh(self) -> "RankLibrary":
        """For experiments that change the copy."""
        return RankLibrary(self.space, self._tid, self._binary, self._libc)

    def result(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> int | None:
        symbols = self._binary.symbols_named(f"PMPI_{name}")
        if not symbols:
            raise EmulationError(f"there is no MPI_{name}")
        return self.emulator.call(symbols[0].address, *arguments, steps=steps)

    def call(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> None:
        if (self.result(name, *arguments, steps=steps) or 0) & 0xFFFFFFFF:
            raise EmulationError(f"MPI_{name} failed")

    def ask(self, name: str, *arguments: int, size: int = 4) -> int:
        """For a function whose last argument is its result."""
        self.call(name, *arguments, self.out)
        return int.from_bytes(self.emulator.read(self.out, size), "little", signed=size == 4)

    def ask_handle(self, name: str, *arguments: int) -> int:
        return self.handle(self.ask(name, *arguments, size=self.abi.handle_size))

    def handle(self, word: int) -> int:
        return word & ((1 << 8 * self.abi.handle_size) - 1)

    def predefined(self, handle: int) -> int | None:
        """A key that is the same on every rank, for a handle that the library itself defines."""
        if self.abi.handle_size == 4:
            return handle if handle >> 30 == 1 else None
        common = self.space.common(handle)
        return common if common != handle else None

    def is_pointer(self, word: int) -> bool:
        return in_scratch(word) or bool(self.space.mappings_between(word, word + 1))

    def largest_tag(self) -> int:
        self.call("Comm_get_attr", self.abi.world, self.abi.tag_ub_key, self.out, self.out + 8)
        pointer = int.from_bytes(self.emulator.read(self.out, 8), "little")
        largest = int.from_bytes(self.emulator.read(pointer, 4), "little")
        if largest < 32767 or largest & (largest + 1):
            raise EmulationError("an unusual MPI_TAG_UB")
        return largest

    def name_of(self, communicator: int) -> str | None:
        self.call("Comm_get_name", communicator, self.out + 8, self.out)
        name = self.emulator.read(self.out + 8, 128).partition(b"\0")[0]
        return name.decode(errors="replace") or None

    def world_ranks(self, communicator: int, remote: bool = False) -> list[int]:
        size = self.ask("Comm_remote_size" if remote else "Comm_size", communicator)
        if not 0 < size <= 1 << 22:
            raise EmulationError("an impossible size")
        group = self.ask_handle("Comm_remote_group" if remote else "Comm_group", communicator)
        world = self.ask_handle("Comm_group", self.abi.world)
        ranks = self.emulator.allocate(4 * size, struct.pack(f"{size}i", *range(size)))
        result = self.emulator.allocate(4 * size)
        steps = MAX_INSTRUCTIONS + size * STEPS_PER_MEMBER * 50
        self.call("Group_translate_ranks", group, size, ranks, world, result, steps=steps)
        return list(struct.unpack(f"{size}i", self.emulator.read(result, 4 * size)))

    def objects(self, handles: list[int], function: str) -> list[int | None]:
        """The addresses behind handles. In the MPICH family an object begins with its handle, and
        `function` soon reads from it."""
        if self.abi.handle_size == 8:
            return list(handles)
        found: list[int | None] = []

        def on_read(address: int, _size: int) -> None:
            before = self.emulator.read(address - HANDLE_REACH, HANDLE_REACH + 4)
            at = before.rfind(struct.pack("I", handles[len(found) - 1]))
            start = address - HANDLE_REACH + at
            if at >= 0 and start % 8 == 0 and abs(start - self.out) > 4096 and found[-1] is None:
                found[-1] = start
                self.emulator.stop()

        with self.emulator.watching(on_read):
            for handle in handles:
                found.append(None)
                self.call(function, handle, self.out, self.out + 64, steps=5000)
        return found
