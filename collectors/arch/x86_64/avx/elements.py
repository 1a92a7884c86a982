"""A register's bytes as a row of elements.

An operation takes an instruction's sources, in Intel's order, and returns the bytes for its
destination, which are then cut or padded with zeros to fit. A constant is an int.
"""

from collections.abc import Callable, Iterable, Iterator

from ....words import from_bytes, to_bytes, to_signed

Operation = Callable[..., bytes]
Table = Iterator[tuple[str, Operation]]  # by mnemonic
Reader = Callable[[bytes, int], list[int]]  # signed_in or unsigned_in
Binary = Callable[[int, int], int]

LANE_BYTES, WIDEST_BYTES = 16, 64
# Sizes of elements, by the letter that ends a mnemonic.
INTEGERS = {"b": 1, "w": 2, "d": 4, "q": 8}
REALS = {"s": 4, "d": 8}


def split(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]


def signed_in(data: bytes, size: int) -> list[int]:
    return [to_signed(from_bytes(element), size) for element in split(data, size)]


def unsigned_in(data: bytes, size: int) -> list[int]:
    return [from_bytes(element) for element in split(data, size)]


def joined(numbers: Iterable[int], size: int) -> bytes:
    return b"".join(to_bytes(number, size) for number in numbers)


def sign_bits(data: bytes, size: int) -> int:
    return sum((number < 0) << index for index, number in enumerate(signed_in(data, size)))


def chosen(size: int, first: bytes, second: bytes, bits: int) -> bytes:
    """Return each element from `second` if its bit is set, and else from `first`."""
    pairs = zip(split(first, size), split(second, size), strict=False)
    return b"".join(pair[bits >> index & 1] for index, pair in enumerate(pairs))
