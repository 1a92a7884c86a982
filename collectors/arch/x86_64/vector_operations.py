"""What AVX instructions compute. These are the ones that compilers put into ordinary code.

Each function takes an instruction's sources, in Intel's order, and returns the bytes for its
destination, which are then cut or padded with zeros to fit. A constant is an int.
"""

import operator
import struct
from collections.abc import Callable, Iterator
from functools import partial

from ...words import from_bytes, to_bytes, to_signed, to_unsigned

Operation = Callable[..., bytes]
Binary = Callable[[int, int], int]

LANE_BYTES, WIDEST_BYTES = 16, 64
_INTEGERS = {"b": 1, "w": 2, "d": 4, "q": 8}
_REALS = {"s": 4, "d": 8}
_REAL_FORMATS = {4: "<f", 8: "<d"}
_PARTS = {"128": 16, "32x4": 16, "64x2": 16, "32x8": 32, "64x4": 32}


def _split(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]


def _signed(data: bytes, size: int) -> list[int]:
    return [to_signed(from_bytes(element), size) for element in _split(data, size)]


def _unsigned(data: bytes, size: int) -> list[int]:
    return [from_bytes(element) for element in _split(data, size)]


def _joined(numbers: Iterator[int], size: int) -> bytes:
    return b"".join(to_bytes(to_unsigned(number, size), size) for number in numbers)


def _in_each_lane(operation: Operation) -> Operation:
    """Most shuffles treat each 16 bytes of a wide register as a register of their own."""

    def lane_by_lane(*sources: bytes | int) -> bytes:
        lanes = (_split(source, LANE_BYTES) for source in sources if isinstance(source, bytes))
        constants = [source for source in sources if isinstance(source, int)]
        return b"".join(operation(*parts, *constants) for parts in zip(*lanes, strict=True))

    return lane_by_lane


def _extract(size: int, source: bytes, index: int = 0) -> bytes:
    elements = _split(source, size)
    return elements[index % len(elements)]


def _insert(size: int, target: bytes, source: bytes, index: int = 0) -> bytes:
    elements = _split(target, size)
    elements[index % len(elements)] = source[:size]
    return b"".join(elements)


def _move_element(size: int, index: int, *sources: bytes) -> bytes:
    """With two sources it merges the second into the first, and with one it is a plain move."""
    if len(sources) == 1:
        return _extract(size, sources[0], index)
    return _insert(size, sources[0], sources[1], index)


def _broadcast(size: int, source: bytes) -> bytes:
    return source[:size] * (WIDEST_BYTES // size)


def _moves() -> Iterator[tuple[str, Operation]]:
    whole = ["ups", "upd", "aps", "apd", "ntdq", "ntps", "ntpd", "dqa32", "dqa64", "dqa", "dqu"]
    for form in (*whole, "dqu8", "dqu16", "dqu32", "dqu64"):
        yield f"vmov{form}", bytes
    yield "vmovd", partial(_extract, 4)
    yield "vmovq", partial(_extract, 8)
    yield "vmovddup", lambda source: b"".join(2 * half for half in _split(source, 8)[::2])
    yield "vmovlhps", lambda first, second: first[:8] + second[:8]
    yield "vmovhlps", lambda first, second: second[8:] + first[8:]
    for letter, size in _INTEGERS.items():
        yield f"kmov{letter}", partial(_extract, size)
        yield f"vpextr{letter}", partial(_extract, size)
        yield f"vpinsr{letter}", partial(_insert, size)
        yield f"vpbroadcast{letter}", partial(_broadcast, size)
    for letter, size in _REALS.items():
        yield f"vmovs{letter}", partial(_move_element, size, 0)
        yield f"vmovlp{letter}", partial(_move_element, 8, 0)
        yield f"vmovhp{letter}", partial(_move_element, 8, 1)
        yield f"vbroadcasts{letter}", partial(_broadcast, size)
    for kind in "if":
        for part, size in _PARTS.items():
            yield f"vextract{kind}{part}", partial(_extract, size)
            yield f"vinsert{kind}{part}", partial(_insert, size)
            yield f"vbroadcast{kind}{part}", partial(_broadcast, size)


def _interleave(size: int, is_high: bool, first: bytes, second: bytes) -> bytes:
    half = slice(8, 16) if is_high else slice(0, 8)
    pairs = zip(_split(first[half], size), _split(second[half], size), strict=True)
    return b"".join(left + right for left, right in pairs)


def _pick_four(size: int, source: bytes, order: int) -> bytes:
    elements = _split(source, size)
    return b"".join(elements[order >> shift & 3] for shift in (0, 2, 4, 6))


def _shuffle_singles(first: bytes, second: bytes, order: int) -> bytes:
    return _pick_four(4, first, order)[:8] + _pick_four(4, second, order)[8:]


def _shuffle_bytes(source: bytes, order: bytes) -> bytes:
    return bytes(0 if index & 0x80 else source[index % LANE_BYTES] for index in order)


def _align(high: bytes, low: bytes, count: int) -> bytes:
    return (low + high)[count : count + LANE_BYTES].ljust(LANE_BYTES, b"\0")


def _permute_words(source: bytes, order: int) -> bytes:
    return b"".join(_pick_four(8, half, order) for half in _split(source, 32))


def _permute_lanes(first: bytes, second: bytes, order: int) -> bytes:
    lanes = _split(first + second, LANE_BYTES)
    choices = (order, order >> 4)
    return b"".join(bytes(LANE_BYTES) if choice & 8 else lanes[choice & 3] for choice in choices)


def _blend(size: int, first: bytes, second: bytes, choice: bytes | int) -> bytes:
    pairs = list(zip(_split(first, size), _split(second, size), strict=True))
    if isinstance(choice, int):
        return b"".join(pair[choice >> index % 8 & 1] for index, pair in enumerate(pairs))
    signs = _signed(choice, size)
    return b"".join(pair[sign < 0] for pair, sign in zip(pairs, signs, strict=True))


def _widen(read: Callable[[bytes, int], list[int]], old: int, new: int, source: bytes) -> bytes:
    return _joined(iter(read(source, old)), new)


def _shuffles() -> Iterator[tuple[str, Operation]]:
    for half, is_high in (("l", False), ("h", True)):
        for sizes, size in {"bw": 1, "wd": 2, "dq": 4, "qdq": 8}.items():
            yield f"vpunpck{half}{sizes}", _in_each_lane(partial(_interleave, size, is_high))
        for letter, size in _REALS.items():
            yield f"vunpck{half}p{letter}", _in_each_lane(partial(_interleave, size, is_high))
    yield "vpshufd", _in_each_lane(partial(_pick_four, 4))
    yield "vshufps", _in_each_lane(_shuffle_singles)
    yield "vpshufb", _in_each_lane(_shuffle_bytes)
    yield "vpalignr", _in_each_lane(_align)
    yield "vpsrldq", _in_each_lane(partial(_align, bytes(LANE_BYTES)))
    yield "vpslldq", _in_each_lane(lambda source, count: (bytes(count) + source)[:LANE_BYTES])
    yield "vpermq", _permute_words
    yield "vperm2i128", _permute_lanes
    yield "vperm2f128", _permute_lanes
    for form, size in {"pblendw": 2, "pblendd": 4, "pblendvb": 1}.items():
        yield f"v{form}", partial(_blend, size)
    for letter, size in _REALS.items():
        yield f"vblendp{letter}", partial(_blend, size)
        yield f"vblendvp{letter}", partial(_blend, size)
    for old, new in ("bw", "bd", "bq", "wd", "wq", "dq"):
        yield f"vpmovsx{old}{new}", partial(_widen, _signed, _INTEGERS[old], _INTEGERS[new])
        yield f"vpmovzx{old}{new}", partial(_widen, _unsigned, _INTEGERS[old], _INTEGERS[new])


def _bitwise(combine: Binary, first: bytes, second: bytes) -> bytes:
    return to_bytes(combine(from_bytes(first), from_bytes(second)), len(first))


def _pairwise(
    read: Callable[[bytes, int], list[int]], size: int, combine: Binary, first: bytes, second: bytes
) -> bytes:
    return _joined(map(combine, read(first, size), read(second, size)), size)


def _shift(
    read: Callable[[bytes, int], list[int]], size: int, move: Binary, source: bytes, by: bytes | int
) -> bytes:
    count = min(by if isinstance(by, int) else from_bytes(by[:8]), 8 * size)
    return _joined((move(number, count) for number in read(source, size)), size)


def _integer_arithmetic() -> Iterator[tuple[str, Operation]]:
    bitwise: dict[str, Binary] = {
        "and": operator.and_,
        "andn": lambda first, second: ~first & second,
        "or": operator.or_,
        "xor": operator.xor,
    }
    for name, combine in bitwise.items():
        for form in (f"p{name}", f"p{name}d", f"p{name}q", f"{name}ps", f"{name}pd"):
            yield f"v{form}", partial(_bitwise, combine)
    signed: dict[str, Binary] = {
        "add": operator.add,
        "sub": operator.sub,
        "mull": operator.mul,
        "mins": min,
        "maxs": max,
        "cmpeq": lambda first, second: -(first == second),
        "cmpgt": lambda first, second: -(first > second),
    }
    for letter, size in _INTEGERS.items():
        for name, combine in signed.items():
            yield f"vp{name}{letter}", partial(_pairwise, _signed, size, combine)
        yield f"vpminu{letter}", partial(_pairwise, _unsigned, size, min)
        yield f"vpmaxu{letter}", partial(_pairwise, _unsigned, size, max)
        yield f"vpsll{letter}", partial(_shift, _unsigned, size, operator.lshift)
        yield f"vpsrl{letter}", partial(_shift, _unsigned, size, operator.rshift)
        yield f"vpsra{letter}", partial(_shift, _signed, size, operator.rshift)


def _real(source: bytes, size: int) -> float:
    return float(struct.unpack(_REAL_FORMATS[size], source[:size])[0])


def _with_real(target: bytes, size: int, number: float) -> bytes:
    return struct.pack(_REAL_FORMATS[size], number) + target[size:]


def _scalar(
    size: int, combine: Callable[[float, float], float], first: bytes, second: bytes
) -> bytes:
    return _with_real(first, size, combine(_real(first, size), _real(second, size)))


def _from_integer(size: int, is_signed: bool, target: bytes, source: bytes) -> bytes:
    return _with_real(target, size, int.from_bytes(source, "little", signed=is_signed))


def _real_arithmetic() -> Iterator[tuple[str, Operation]]:
    operations: dict[str, Callable[[float, float], float]] = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "min": lambda first, second: first if first < second else second,
        "max": lambda first, second: first if first > second else second,
    }
    for letter, size in _REALS.items():
        for name, combine in operations.items():
            yield f"v{name}s{letter}", partial(_scalar, size, combine)
        yield f"vcvtsi2s{letter}", partial(_from_integer, size, True)
        yield f"vcvtusi2s{letter}", partial(_from_integer, size, False)
    yield "vcvtss2sd", lambda target, source: _with_real(target, 8, _real(source, 4))
    yield "vcvtsd2ss", lambda target, source: _with_real(target, 4, _real(source, 8))


OPERATIONS = dict([*_moves(), *_shuffles(), *_integer_arithmetic(), *_real_arithmetic()])
