"""Open MPI's free lists, which hold all the objects of a class, in use or not.

Reading them needs no emulator. Each object begins with a pointer to its class.
"""

from collections.abc import Iterable, Iterator

from ...stacks.symbols import binary_of
from ...target.address_space import AddressSpace
from ...words import WORD_BYTES, to_bytes, to_words

RECORD_BYTES = 400
NEXT_OFFSET, PREVIOUS_OFFSET = 16, 24  # in an item of any of Open MPI's lists
MAX_CHUNKS, CHUNK_BYTES = 16, 128 << 10
COUNT_REACH = 16  # in words, from a list's count of objects to its class


def objects_in(space: AddressSpace, record: int, classes: Iterable[int]) -> set[int]:
    """Return the objects of these classes, by real address, in the free list at `record`."""
    found: set[int] = set()
    marks = [to_bytes(space.real(start)) for start in classes]
    for chunk in _chunks(space, record):
        for mapping in space.mappings_between(chunk, chunk + 1):
            if mapping.permissions == "rw-p":
                data = space.read(chunk, min(CHUNK_BYTES, mapping.end - chunk))
                found.update(chunk + at for mark in marks for at in _places_of(mark, data))
    return found


def queued_fragments(space: AddressSpace) -> list[int] | None:
    """Return the records of the messages for which no receive was posted, or None if unsure.

    The messaging layer `ob1` keeps each in a *fragment*. Those of one sender come in order.
    """
    layer = _variable(space, "mca_pml_ob1")
    fragment_class = _variable(space, "mca_pml_ob1_recv_frag_t_class")
    words = _words(space, layer)
    if not fragment_class or fragment_class.start not in words:
        return None
    at = words.index(fragment_class.start)
    fragments = objects_in(space, layer.start + WORD_BYTES * at, [fragment_class.start])
    if not fragments or len(fragments) not in words[max(0, at - COUNT_REACH) : at]:
        return None
    queued: list[int] = []
    for fragment in sorted(fragments):
        # A free one leads to the next, and the last to the list itself. A queue leads elsewhere.
        following = space.word(fragment + NEXT_OFFSET) or 0
        if following in fragments or following in layer:
            continue
        queue = _queue_at(space, following, fragments)
        if queue[-1:] != [fragment]:
            return None
        queued += queue
    return queued


def _queue_at(space: AddressSpace, sentinel: int, items: set[int]) -> list[int]:
    queue: list[int] = []
    item = space.word(sentinel + NEXT_OFFSET)
    while item in items and len(queue) < len(items):
        queue.append(item)
        item = space.word(item + NEXT_OFFSET)
    return queue


def _variable(space: AddressSpace, name: str) -> range:
    """Return a variable's real addresses, in the plug-in or in a library that has it built in."""
    for image in space.images:
        if "/mca_pml_ob1." in image.path or "/libmpi." in image.path:
            for symbol in binary_of(space, image).symbols_named(name):
                return range(space.real(symbol.address), space.real(symbol.address) + symbol.size)
    return range(0)


def _words(space: AddressSpace, addresses: range) -> list[int]:
    return to_words(space.read(addresses.start, len(addresses)))


def _chunks(space: AddressSpace, record: int) -> Iterator[int]:
    """Yield the address of each chunk.

    A free list keeps its chunks in a ring that passes through the list's own record.
    """
    inside = range(record, record + RECORD_BYTES)
    firsts = _words(space, range(inside.start + NEXT_OFFSET, inside.stop + NEXT_OFFSET))
    for sentinel, item in zip(inside[::WORD_BYTES], firsts, strict=False):
        # The ring is linked both ways, which tells it from the stack of free objects.
        if not item or space.word(item + PREVIOUS_OFFSET) != sentinel:
            continue
        for _ in range(MAX_CHUNKS):
            if not item or item in inside:
                break
            yield item
            item = space.word(item + NEXT_OFFSET) or 0


def _places_of(mark: bytes, data: bytes) -> Iterator[int]:
    start = mark.rstrip(b"\0")  # a search for zeros crawls through memory that is mostly zeros
    at = data.find(start)
    while at >= 0:
        if data.startswith(mark, at):
            yield at
        at = data.find(start, at + 1)
