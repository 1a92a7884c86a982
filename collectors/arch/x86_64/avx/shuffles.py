"""Instructions that reorder, select or resize elements."""

from functools import partial

from .elements import (
    INTEGERS,
    LANE_BYTES,
    REALS,
    Operation,
    Reader,
    Table,
    chosen,
    joined,
    sign_bits,
    signed_in,
    split,
    unsigned_in,
)


def _in_each_lane(operation: Operation) -> Operation:
    """Apply an operation to each 16 bytes of a wide register apart, as most shuffles do."""

    def lane_by_lane(*sources: bytes | int) -> bytes:
        lanes = (split(source, LANE_BYTES) for source in sources if isinstance(source, bytes))
        constants = [source for source in sources if isinstance(source, int)]
        return b"".join(operation(*parts, *constants) for parts in zip(*lanes, strict=True))

    return lane_by_lane


def _interleave(size: int, is_high: bool, first: bytes, second: bytes) -> bytes:
    half = slice(8, 16) if is_high else slice(0, 8)
    pairs = zip(split(first[half], size), split(second[half], size), strict=True)
    return b"".join(left + right for left, right in pairs)


def _pick_four(size: int, source: bytes, order: int) -> bytes:
    elements = split(source, size)
    return b"".join(elements[order >> shift & 3] for shift in (0, 2, 4, 6))


def _shuffle_singles(first: bytes, second: bytes, order: int) -> bytes:
    return _pick_four(4, first, order)[:8] + _pick_four(4, second, order)[8:]


def _shuffle_bytes(source: bytes, order: bytes) -> bytes:
    return bytes(0 if index & 0x80 else source[index % LANE_BYTES] for index in order)


def _align(high: bytes, low: bytes, count: int) -> bytes:
    return (low + high)[count : count + LANE_BYTES].ljust(LANE_BYTES, b"\0")


def _permute_lanes(first: bytes, second: bytes, order: int) -> bytes:
    lanes = split(first + second, LANE_BYTES)
    choices = (order, order >> 4)
    return b"".join(bytes(LANE_BYTES) if choice & 8 else lanes[choice & 3] for choice in choices)


def _permute(size: int, order: bytes, table: bytes) -> bytes:
    elements = split(table, size)
    return b"".join(elements[index % len(elements)] for index in unsigned_in(order, size))


def _permute_quadwords(first: bytes, second: bytes | int) -> bytes:
    if isinstance(second, bytes):
        return _permute(8, first, second)
    return b"".join(_pick_four(8, half, second) for half in split(first, 32))


def _permute_over_table(size: int, table: bytes, order: bytes, rest: bytes) -> bytes:
    return _permute(size, order, table + rest)


def _permute_over_order(size: int, order: bytes, table: bytes, rest: bytes) -> bytes:
    return _permute(size, order, table + rest)


def _align_elements(size: int, high: bytes, low: bytes, count: int) -> bytes:
    return (low + high)[count * size % len(low) :]


def _shuffle_doubles(first: bytes, second: bytes, order: int) -> bytes:
    sides = split(first, 8), split(second, 8)
    indexes = range(len(first) // 8)
    return b"".join(sides[at % 2][at - at % 2 + (order >> at & 1)] for at in indexes)


def _blend(size: int, first: bytes, second: bytes, choice: bytes | int) -> bytes:
    if isinstance(choice, int):
        return chosen(size, first, second, choice << 8 | choice)
    return chosen(size, first, second, sign_bits(choice, size))


def _pack(size: int, first: bytes, second: bytes) -> bytes:
    """Narrow signed elements into unsigned ones of `size` bytes, which is half their width."""
    largest = (1 << 8 * size) - 1
    return joined((min(max(n, 0), largest) for n in signed_in(first + second, 2 * size)), size)


def _resize(read: Reader, old: int, new: int, source: bytes) -> bytes:
    return joined(read(source, old), new)


def operations() -> Table:
    for half, is_high in (("l", False), ("h", True)):
        for sizes, size in {"bw": 1, "wd": 2, "dq": 4, "qdq": 8}.items():
            yield f"vpunpck{half}{sizes}", _in_each_lane(partial(_interleave, size, is_high))
        for letter, size in REALS.items():
            yield f"vunpck{half}p{letter}", _in_each_lane(partial(_interleave, size, is_high))
    yield "vpshufd", _in_each_lane(partial(_pick_four, 4))
    yield "vshufps", _in_each_lane(_shuffle_singles)
    yield "vpshufb", _in_each_lane(_shuffle_bytes)
    yield "vpalignr", _in_each_lane(_align)
    yield "vpsrldq", _in_each_lane(partial(_align, bytes(LANE_BYTES)))
    yield "vpslldq", _in_each_lane(lambda source, count: (bytes(count) + source)[:LANE_BYTES])
    yield "vshufpd", _shuffle_doubles
    yield "valignd", partial(_align_elements, 4)
    yield "valignq", partial(_align_elements, 8)
    yield "vpackuswb", _in_each_lane(partial(_pack, 1))
    yield "vpackusdw", _in_each_lane(partial(_pack, 2))
    for letter, size in INTEGERS.items():
        yield f"vperm{letter}", _permute_quadwords if size == 8 else partial(_permute, size)
        yield f"vpermt2{letter}", partial(_permute_over_table, size)
        yield f"vpermi2{letter}", partial(_permute_over_order, size)
    yield "vperm2i128", _permute_lanes
    yield "vperm2f128", _permute_lanes
    for form, size in {"pblendw": 2, "pblendd": 4, "pblendvb": 1}.items():
        yield f"v{form}", partial(_blend, size)
    for letter, size in REALS.items():
        yield f"vblendp{letter}", partial(_blend, size)
        yield f"vblendvp{letter}", partial(_blend, size)
    for short, long in ("bw", "bd", "bq", "wd", "wq", "dq"):
        small, large = INTEGERS[short], INTEGERS[long]
        yield f"vpmovsx{short}{long}", partial(_resize, signed_in, small, large)
        yield f"vpmovzx{short}{long}", partial(_resize, unsigned_in, small, large)
        yield f"vpmov{long}{short}", partial(_resize, unsigned_in, large, small)
