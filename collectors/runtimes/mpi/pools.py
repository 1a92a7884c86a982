"""Listing the communicators, requests and windows that a library has made.

The MPICH family keeps each kind in a small static pool and then in blocks. An object begins with
its number and its count of references, which is zero while it is free. Open MPI lists its
communicators and windows in tables for Fortran.
"""

import struct
from collections.abc import Callable, Iterator

from hangscope.model.verbose import Attempt

from ...target.emulator import EmulationError
from .library import RankLibrary

FIRST_NUMBERS = {"Comm": 0x84000000, "Request": 0xAC000000, "Win": 0xA0000000}
IN_A_BLOCK = 0x40000000  # added to the number
MAX_OBJECTS = {"Comm": 64, "Request": 1024, "Win": 8}  # of a pool or a block
MAX_STRIDE = 1 << 16
_HEADER = struct.Struct("II")
_FORTRAN_TABLES = {"Comm": "ompi_comm_f_to_c_table", "Win": "ompi_mpi_windows"}


class Pools:
    """Keeps where each static pool lies, which is the same for all ranks."""

    def __init__(self) -> None:
        self._static: dict[str, int] = {}  # from the library's start
        self._strides: dict[str, int] = {}
        self._unused_tables: set[tuple[str, tuple[int, ...]]] = set()

    def made_in_open_mpi(
        self, library: RankLibrary, kind: str, ask: Callable[[], list[int]]
    ) -> list[int]:
        """Return the handles that the program has made, which `ask` gets from an emulator.

        A table counts its free places. So if it looks like one of a rank that had made none, and
        most have not, the emulator is spared.
        """
        words = library.words_of(_FORTRAN_TABLES[kind])
        counts = kind, tuple(word for word in words if not library.is_pointer(word))
        if counts in self._unused_tables:
            return []
        handles = ask()
        if words and not handles:
            self._unused_tables.add(counts)
        return handles

    def in_use(self, library: RankLibrary, kind: str) -> list[int]:
        """Return the addresses of the objects in use, in the static pool and in the first block."""
        first = FIRST_NUMBERS[kind]
        if kind not in self._static and not self._find_static_pool(library, kind):
            return []
        start = library.start + self._static[kind]
        objects = list(self._objects(library, kind, start, first))
        # Only once the last of the pool has been used can there be a block.
        if objects and any(objects[-1][1][16:]) and (block := _block(library, kind)):
            objects += self._objects(library, kind, block, first + IN_A_BLOCK)
        if kind == "Win":  # whose references are not counted, so a freed one is listed too
            return [address for address, data in objects if any(data[16:])]
        return [address for address, data in objects if _HEADER.unpack_from(data)[1]]

    def _find_static_pool(self, library: RankLibrary, kind: str) -> bool:
        first = FIRST_NUMBERS[kind]
        with Attempt(f"find the pool of MPI_{kind} objects", EmulationError):
            if start := library.fresh().address_of_number(kind, first):
                data = library.space.read(start, MAX_STRIDE)
                numbers = [number for (number,) in struct.iter_unpack("I4x", data)]
                if first + 1 in numbers:
                    self._strides[kind] = 8 * numbers.index(first + 1)
                    self._static[kind] = start - library.start
        return kind in self._static

    def _objects(
        self, library: RankLibrary, kind: str, start: int, first: int
    ) -> Iterator[tuple[int, bytes]]:
        """Yield each object's address and bytes, for as long as the numbers go on."""
        stride = self._strides[kind]
        for index in range(MAX_OBJECTS[kind]):
            data = library.space.read(start + index * stride, stride)
            if len(data) < stride or _HEADER.unpack_from(data)[0] != first + index:
                return
            yield start + index * stride, data


def _block(library: RankLibrary, kind: str) -> int | None:
    # In a copy of its own, since asking for a block that was never made is a fatal error.
    with Attempt(f"find a further block of MPI_{kind} objects", EmulationError):
        return library.fresh().address_of_number(kind, FIRST_NUMBERS[kind] + IN_A_BLOCK)
    return None
