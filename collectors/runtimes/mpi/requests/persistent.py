"""Where a persistent send or receive keeps its arguments, learned by making some in a copy."""

import random

from ....target.emulator import EmulationError
from ....words import to_bytes, to_signed
from ..library import RankLibrary
from .reading import Pending
from .trials import OBJECT_BYTES, Kind

TRIALS = 4


class PersistentLayout:
    """Learns where a persistent request keeps its fields.

    One whose place was not found is read as None. Raises EmulationError.
    """

    def __init__(self, library: RankLibrary, world_size: int, rank: int) -> None:
        abi, emulator, marks = library.abi, library.emulator, random.Random(0)
        world = library.address_of("Comm", abi.world)
        self._peer, self._tag = set(range(0, OBJECT_BYTES, 4)), set(range(0, OBJECT_BYTES, 4))
        self._communicator = set(range(0, OBJECT_BYTES, 8))
        peers = [abi.any_source, *(marks.randrange(world_size) for _ in range(TRIALS)), rank]
        for peer in peers:
            tag = marks.randrange(1 << 14, 1 << 15)
            message = (library.out + 64, 1, abi.byte, peer, tag, abi.world)
            handle = library.ask_handle("Recv_init", *message)
            address = library.address_of("Request", handle)
            if not address:
                raise EmulationError("the request was not found")
            words = library.integers(address, OBJECT_BYTES // 4)
            self._peer = {at for at in self._peer if words[at // 4] == peer}
            self._tag = {at for at in self._tag if words[at // 4] == tag}
            self._communicator = {
                at for at in self._communicator if emulator.word(address + at) == world
            }
        self._started = pointer_set_by_start(library, handle, address or 0)

    def is_unstarted(self, library: RankLibrary, address: int) -> bool:
        """Say whether a request of the MPICH family is persistent and not active.

        Its stock of complete requests has no communicator.
        """
        is_made = bool(first_word(library, address, self._communicator, 8))
        return is_made and first_word(library, address, self._started, 8) == 0

    def read(self, library: RankLibrary, address: int, kind: Kind) -> Pending:
        abi = library.abi
        peer, tag = (first_word(library, address, places, 4) for places in (self._peer, self._tag))
        pointer = first_word(library, address, self._communicator, 8)
        return Pending(
            kind,
            "any" if peer == abi.any_source else peer,
            "any" if tag == abi.any_tag else tag,
            library.handle_at(pointer) if pointer else None,
            is_internal=False,
        )


def first_word(library: RankLibrary, address: int, offsets: set[int], size: int) -> int | None:
    """Return the word at the first of the offsets.

    Any later one may lie in the next request of the pool.
    """
    word = library.space.word(address + min(offsets), size) if offsets else None
    return None if word is None else to_signed(word, size)


def pointer_set_by_start(library: RankLibrary, handle: int, address: int) -> set[int]:
    """Return the offsets of the pointer that MPI_Start sets.

    In the MPICH family, MPI_Start points a persistent request to an ordinary one.
    """
    emulator = library.emulator
    empty = [at for at in range(0, OBJECT_BYTES, 8) if emulator.word(address + at) == 0]
    emulator.write(library.out, to_bytes(handle))
    library.call("Start", library.out)
    return {at for at in empty if is_request_number(emulator.word(emulator.word(address + at), 4))}


def is_request_number(number: int) -> bool:
    """Say whether an object's number is that of a request.

    In the MPICH family, four bits of an object's number give its kind.
    """
    return number & 0x3C000000 == 0x2C000000
