"""Machine words, which are little-endian and 64 bits wide on every supported CPU."""

WORD_BYTES = 8
WORD_MASK = (1 << 64) - 1


def to_unsigned(word: int, size: int = WORD_BYTES) -> int:
    """The low `size` bytes of a number."""
    return word & ((1 << 8 * size) - 1)


def to_signed(word: int, size: int = WORD_BYTES) -> int:
    """The low `size` bytes of a number, as two's complement."""
    return int.from_bytes(to_bytes(word, size), "little", signed=True)


def to_bytes(word: int, size: int = WORD_BYTES) -> bytes:
    return to_unsigned(word, size).to_bytes(size, "little")


def to_words(data: bytes) -> list[int]:
    """The whole words in `data`."""
    return memoryview(data[: len(data) - len(data) % WORD_BYTES]).cast("Q").tolist()


def from_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little")
