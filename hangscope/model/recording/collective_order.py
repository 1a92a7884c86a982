"""The packed form of a rank's latest collectives, which loops make very repetitive.

Each collective is a 32-bit number. Its low bits are those of its root's rank in the communicator,
and the rest is the place of its site in CollectiveHistory.sites.
"""

import zlib
from array import array
from collections.abc import Sequence

ROOT_BITS = 12
ROOT_MASK = (1 << ROOT_BITS) - 1
MAX_COLLECTIVES = 1 << 17
MAX_PACKED_BYTES = 24 << 10


def pack_order(numbers: Sequence[int]) -> bytes:
    """Return as many of the last numbers as fit, compressed."""
    packed = zlib.compress(array("I", numbers).tobytes())
    return packed if len(packed) <= MAX_PACKED_BYTES else pack_order(numbers[len(numbers) // 2 :])


def unpack_order(packed: bytes) -> Sequence[int]:
    """Return the numbers, or none if the data is damaged or too long."""
    unpacker = zlib.decompressobj()
    try:
        numbers = array("I", unpacker.decompress(packed, 4 * MAX_COLLECTIVES + 4))
    except (zlib.error, ValueError):
        return ()
    return numbers if unpacker.eof else ()
