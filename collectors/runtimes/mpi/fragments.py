"""Reads the commonest early messages of an Open MPI rank straight from its memory.

This is many times quicker than receiving them in an emulator, which remains the reference: the
caller trusts this module only once the two have agreed on a rank.
"""

import struct
from itertools import pairwise

from hangscope.model.capture import Operation

from ...target.address_space import AddressSpace
from .arrived import MAX_MESSAGES, OPEN_MPI_COLLECTIVE_TAGS, EarlyMessages
from .communicators import Communicators
from .free_lists import queued_fragments

HEADER_OFFSET, FRAGMENT_BYTES = 56, 320
SMALL_MESSAGE, WORLD_CONTEXT = 65, 0  # MCA_PML_OB1_HDR_TYPE_MATCH
_HEADER = struct.Struct("=BxHii2x")  # its type, context, source and tag


def small_messages_on_world(
    space: AddressSpace, communicators: Communicators
) -> EarlyMessages | None:
    """Return all the early messages, or None unless each is small and on MPI_COMM_WORLD."""
    fragments = queued_fragments(space)
    if fragments is None or len(fragments) > MAX_MESSAGES:
        return None
    found, world = EarlyMessages([], []), communicators.layout.world
    for fragment in fragments:
        record = space.read(fragment, FRAGMENT_BYTES).ljust(FRAGMENT_BYTES, b"\0")
        kind, context, source, tag = _HEADER.unpack_from(record, HEADER_OFFSET)
        size = _size_of(space, record)
        if (kind, context) != (SMALL_MESSAGE, WORLD_CONTEXT) or size is None:
            return None
        if tag >= 0 or tag in OPEN_MPI_COLLECTIVE_TAGS:
            sender, index = world.world_rank(source), communicators.index(world)
            kept = found.of_program if tag >= 0 else found.of_collectives
            kept.append(Operation("send", sender, tag, size, index))
    return found


def _size_of(space: AddressSpace, record: bytes) -> int | None:
    """The record has the address and the length of a message that begins with the same header."""
    header = record[HEADER_OFFSET : HEADER_OFFSET + _HEADER.size]
    words = memoryview(record[HEADER_OFFSET:]).cast("Q").tolist()
    for pointer, length in pairwise(words):
        if length >= _HEADER.size and space.read(pointer, _HEADER.size) == header:
            return length - _HEADER.size
    return None
