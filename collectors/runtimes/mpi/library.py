"""Asking a rank's MPI library about its handles, in an emulator."""

import os
import struct
from functools import cached_property

from hangscope.model.mpi_names import is_core_library

from ...stacks.symbols import Binary, binary_of
from ...target.address_space import AddressSpace
from ...target.emulator import MAX_INSTRUCTIONS, EmulationError, Emulator, in_scratch
from ...words import WORD_BYTES, to_bytes, to_signed, to_unsigned, to_words
from ..libc import Libc
from .abi import MPICH, OPEN_MPI, OPEN_MPI_OBJECTS, STANDARD, STANDARD_PREDEFINED

SECONDS = 8  # for one copy of one rank
HANDLE_REACH = 512  # how far into an object its first read may be
LOOK_UP_STEPS = 2000
STEPS_PER_MEMBER = 100_000
# A new group can need a new block of them, which Intel MPI clears a byte a step.
STEPS_FOR_GROUP = 5_000_000
# For each kind of object in the MPICH family, a function that soon reads from it.
_READS_FROM = {"Comm": "Comm_size", "Request": "Request_get_status", "Win": "Win_get_group"}
_WIDE_COPIES = [
    f"{way}{vectors}"
    for way in ("", "stream_", "nontemporal_", "stream_nontemporal_", "multipage_")
    for vectors in ("avx2", "avx512")
]


def find_binary(space: AddressSpace) -> Binary | None:
    """Return the file that holds the library. A program that is linked statically is its own."""
    images = [image for image in space.images if is_core_library(image.path)] or [space.executable]
    binaries = (binary_of(space, image) for image in images)
    return next((binary for binary in binaries if binary.symbols_named("PMPI_Comm_size")), None)


def messaging_layer(space: AddressSpace, binary: Binary) -> list[int]:
    """Return the functions of the layer that Open MPI chose as it started, such as ob1 or UCX."""
    tables = (space.read(symbol.address, symbol.size) for symbol in binary.symbols_named("mca_pml"))
    words = (word for table in tables for word in memoryview(table).cast("Q"))
    return [common for common in map(space.common, words) if space.image_at(common)]


class RankLibrary:
    """Calls one rank's library in a copy of its memory.

    Its methods raise EmulationError. Functions are named without their `MPI_`. In the MPICH family
    every object begins with its *number*, which is also its handle except under the standard ABI.
    """

    def __init__(self, space: AddressSpace, tid: int, binary: Binary, libc: Libc) -> None:
        # In the MPICH family, where WORLD and SELF lie, from the library's start.
        self.builtins: dict[int, int] = {}
        self.space, self.tid, self._binary, self._libc = space, tid, binary, libc
        self.is_open_mpi = bool(binary.symbols_named(OPEN_MPI_OBJECTS["world"]))
        if self.is_open_mpi:
            found = {key: self.object_named(name) or 0 for key, name in OPEN_MPI_OBJECTS.items()}
            self.abi = OPEN_MPI._replace(**found)
        else:
            is_standard = os.path.basename(binary.path).startswith("libmpi_abi")
            self.abi = STANDARD if is_standard else MPICH

    def object_named(self, name: str) -> int | None:
        """Return a variable's address.

        The executable's copy, where it has one, is the one in use.
        """
        owners = (binary_of(self.space, self.space.executable), self._binary)
        symbols = (symbol for owner in owners for symbol in owner.symbols_named(name))
        return next((self.space.real(symbol.address) for symbol in symbols), None)

    def words_of(self, name: str) -> list[int]:
        """Return the words of one of the library's variables, or none if it has no such."""
        symbols = self._binary.symbols_named(name)
        data = self.space.read(symbols[0].address, symbols[0].size) if symbols else b""
        return [] if len(data) % WORD_BYTES else to_words(data)

    @property
    def start(self) -> int:
        """Return where this rank has the library.

        Its static variables lie at fixed offsets from there.
        """
        return self.space.real(self._binary.start)

    def comparable(self, address: int, size: int) -> bytes:
        """Return words from the copy, with each pointer into a file made the same as in any other
        rank.
        """
        words = struct.iter_unpack("Q", self.emulator.read(address, size))
        return b"".join(to_bytes(self.space.common(word)) for (word,) in words)

    @cached_property
    def emulator(self) -> Emulator:
        emulator = self._libc.emulator(self.space, self.tid, SECONDS, self._plain_copies())
        # Open MPI's checks would refuse its own tags, and a rank that is in MPI_Finalize.
        if checks := self.object_named("ompi_mpi_param_check"):
            emulator.write(checks, b"\0")
        # MPICH's drops the last reference to the built-in communicators, but leaves them whole.
        for offset in self.builtins.values():
            if not emulator.word(self.start + offset + 4, 4):
                emulator.write(self.start + offset + 4, to_bytes(2, 4))
        return emulator

    def _plain_copies(self) -> dict[int, int]:
        """Return the plain function to run in place of each of Intel MPI's vectorised copies, which
        are slow to emulate.
        """
        plain = [] if self.is_open_mpi else self._binary.symbols_named("I_MPI_memcpy_sse")
        names = (f"I_MPI_memcpy_{kind}" for kind in _WIDE_COPIES if plain)
        symbols = (symbol for name in names for symbol in self._binary.symbols_named(name))
        return {symbol.address: plain[0].address for symbol in symbols}

    @cached_property
    def out(self) -> int:
        """Return the address of a page of room for results."""
        return self.emulator.allocate(4096)

    def fresh(self) -> "RankLibrary":
        """Return another copy, for experiments that change it."""
        copy = RankLibrary(self.space, self.tid, self._binary, self._libc)
        copy.builtins = self.builtins
        return copy

    def has(self, name: str) -> bool:
        return bool(self._binary.symbols_named(f"PMPI_{name}"))

    def result(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> int | None:
        """Call a function, and return its result."""
        symbols = self._binary.symbols_named(f"PMPI_{name}")
        if not symbols:
            raise EmulationError(f"there is no MPI_{name}")
        return self.emulator.call(symbols[0].address, *arguments, steps=steps)

    def succeeds(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> bool:
        return to_signed(self.result(name, *arguments, steps=steps) or 0, 4) == 0

    def call(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> None:
        if not self.succeeds(name, *arguments, steps=steps):
            raise EmulationError(f"MPI_{name} failed")

    def ask(self, name: str, *arguments: int) -> int:
        """Call a function whose last argument receives an integer, and return that."""
        self.call(name, *arguments, self.out)
        return self.integers(self.out, 1)[0]

    def ask_handle(self, name: str, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> int:
        """Call a function whose last argument receives a new handle, and return that."""
        self.call(name, *arguments, self.out, steps=steps)
        return self.emulator.word(self.out, self.abi.handle_size)

    def ask_group(self, name: str, handle: int) -> int:
        """Call a function that gives the group of a communicator, window or file, and return the
        group.
        """
        return self.ask_handle(name, handle, steps=STEPS_FOR_GROUP)

    def integers(self, address: int, count: int) -> list[int]:
        """Read some integers from the copy."""
        return [n for (n,) in struct.iter_unpack("i", self.emulator.read(address, 4 * count))]

    def handle(self, word: int) -> int:
        return to_unsigned(word, self.abi.handle_size)

    def predefined(self, handle: int) -> int | None:
        """Return a key that is the same on every rank, for a handle that the library itself
        defines.
        """
        if self.abi is MPICH:
            return handle if handle >> 30 == 1 else None
        if self.abi is STANDARD:
            is_builtin = handle in STANDARD_PREDEFINED or self.number_at(handle) >> 30 == 1
            return handle if is_builtin else None
        common = self.space.common(handle)
        return common if common != handle else None

    def is_pointer(self, word: int) -> bool:
        return in_scratch(word) or bool(self.space.mappings_between(word, word + 1))

    def largest_tag(self) -> int:
        self.call("Comm_get_attr", self.abi.world, self.abi.tag_ub_key, self.out, self.out + 8)
        largest = self.emulator.word(self.emulator.word(self.out), 4)
        if largest < 32767 or not (largest + 1).bit_count() == 1:
            raise EmulationError("an unusual MPI_TAG_UB")
        return largest

    def name_of(self, communicator: int) -> str | None:
        self.call("Comm_get_name", communicator, self.out + 8, self.out)
        name = self.emulator.read(self.out + 8, 128).partition(b"\0")[0]
        return name.decode(errors="replace") or None

    def world_ranks(self, group: int) -> list[int]:
        """Return the world rank of each member of a group, in the group's order."""
        size = self.ask("Group_size", group)
        if not 0 <= size <= self.ask("Comm_size", self.abi.world):
            raise EmulationError("an impossible size")
        if not size:
            return []
        world = self.ask_group("Comm_group", self.abi.world)
        ranks = self.emulator.allocate(4 * size, struct.pack(f"{size}i", *range(size)))
        result = self.emulator.allocate(4 * size)
        steps = MAX_INSTRUCTIONS + size * STEPS_PER_MEMBER
        self.call("Group_translate_ranks", group, size, ranks, world, result, steps=steps)
        return self.integers(result, size)

    def number_at(self, address: int) -> int:
        return self.space.word(address, 4) or 0

    def handle_at(self, address: int) -> int:
        """Return the handle of the object at an address."""
        if self.is_open_mpi:
            return address
        number = self.number_at(address)
        if self.abi is MPICH:
            return number
        return {MPICH.world: STANDARD.world, MPICH.self: STANDARD.self}.get(number, address)

    def address_of(self, kind: str, handle: int) -> int | None:
        """Return where the object behind a handle lies. `kind` is Comm, Request or Win."""
        if self.abi is MPICH:
            return self._watch_for(kind, handle, number=handle)
        if self.abi is STANDARD and handle in STANDARD_PREDEFINED:
            number = MPICH.world if handle == STANDARD.world else MPICH.self
            return self._watch_for(kind, handle, number) if kind == "Comm" else None
        return handle

    def address_of_number(self, kind: str, number: int) -> int | None:
        """Return where an object of the MPICH family lies.

        It may be free, or may never have been made.
        """
        if self.abi is STANDARD:
            return self.result(f"{kind}_fromint", number, steps=LOOK_UP_STEPS)
        return self._watch_for(kind, number, number)

    def _watch_for(self, kind: str, handle: int, number: int) -> int | None:
        """Find an object by stopping a function at its first read from just behind the object's
        number.
        """
        found: list[int] = []

        def on_read(address: int, _size: int) -> None:
            lowest = address - address % 8 - HANDLE_REACH
            before = self.emulator.read(lowest, HANDLE_REACH + 8)
            numbers = [word for (word,) in struct.iter_unpack("I4x", before)]
            if found or number not in numbers:
                return
            start = lowest + HANDLE_REACH - 8 * numbers[::-1].index(number)
            if abs(start - self.out) > 4096:
                found.append(start)
                self.emulator.stop()

        with self.emulator.watching(on_read):
            self.call(_READS_FROM[kind], handle, self.out, self.out + 64, steps=LOOK_UP_STEPS)
        return found[0] if found else None
