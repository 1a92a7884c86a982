"""Finding the requests that no argument names: a collective's own, and those not waited for."""

from collections.abc import Iterator

from ....words import to_bytes
from ..library import RankLibrary
from ..pools import Pools
from .known import KnownRequests

FREE_LISTS = ("mca_pml_base_recv_requests", "mca_pml_base_send_requests")
FREE_LIST_BYTES = 400
NEXT_OFFSET = 16  # in an item of any of Open MPI's lists
MAX_CHUNKS, CHUNK_BYTES = 16, 128 << 10


def find_requests(library: RankLibrary, known: KnownRequests, pools: Pools) -> list[int]:
    """The addresses of requests. In Open MPI they are sends and receives, and may be free."""
    if not library.is_open_mpi:
        return pools.in_use(library, "Request")
    found: set[int] = set()
    marks = [to_bytes(library.space.real(start)) for start in known.classes]
    for chunk in _chunks(library):
        for mapping in library.space.mappings_between(chunk, chunk + 1):
            if mapping.permissions == "rw-p":
                data = library.space.read(chunk, min(CHUNK_BYTES, mapping.end - chunk))
                found.update(chunk + at for mark in marks for at in _places_of(mark, data))
    return sorted(found)


def _chunks(library: RankLibrary) -> Iterator[int]:
    """A free list keeps its chunks in a ring that passes through the list's own record."""
    space = library.space
    for name in FREE_LISTS:
        record = library.object_named(name)
        inside = range(record, record + FREE_LIST_BYTES) if record else range(0)
        for sentinel in inside[::8]:
            ring: list[int] = []
            item = space.word(sentinel + NEXT_OFFSET) or 0
            # The ring is linked both ways, which tells it from the stack of free requests.
            if not item or space.word(item + NEXT_OFFSET + 8) != sentinel:
                continue
            while item and item not in inside and len(ring) < MAX_CHUNKS:
                ring.append(item)
                item = space.word(item + NEXT_OFFSET) or 0
            yield from ring


def _places_of(mark: bytes, data: bytes) -> Iterator[int]:
    start = mark.rstrip(b"\0")  # a search for zeros crawls through memory that is mostly zeros
    at = data.find(start)
    while at >= 0:
        if data.startswith(mark, at):
            yield at
        at = data.find(start, at + 1)
