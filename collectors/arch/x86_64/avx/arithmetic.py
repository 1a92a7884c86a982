"""Instructions that compute with integers, and with single reals."""

import operator
import struct
from collections.abc import Callable
from functools import partial

from ....words import from_bytes, to_bytes
from .elements import INTEGERS, REALS, Binary, Reader, Table, joined, signed_in, unsigned_in

BITWISE: dict[str, Binary] = {
    "and": operator.and_,
    "andn": lambda first, second: ~first & second,
    "or": operator.or_,
    "xor": operator.xor,
}
_SHIFTS: dict[str, tuple[Reader, Binary]] = {
    "sll": (unsigned_in, operator.lshift),
    "srl": (unsigned_in, operator.rshift),
    "sra": (signed_in, operator.rshift),
}
_REAL_FORMATS = {4: "<f", 8: "<d"}


def _bitwise(combine: Binary, first: bytes, second: bytes) -> bytes:
    return to_bytes(combine(from_bytes(first), from_bytes(second)), len(first))


def _pairwise(read: Reader, size: int, combine: Binary, first: bytes, second: bytes) -> bytes:
    return joined(map(combine, read(first, size), read(second, size)), size)


def _shift(read: Reader, size: int, move: Binary, source: bytes, by: bytes | int) -> bytes:
    count = min(by if isinstance(by, int) else from_bytes(by[:8]), 8 * size)
    return joined((move(number, count) for number in read(source, size)), size)


def _shift_each(read: Reader, size: int, move: Binary, source: bytes, by: bytes) -> bytes:
    counts = (min(count, 8 * size) for count in unsigned_in(by, size))
    return joined(map(move, read(source, size), counts), size)


def _multiply_wide(read: Reader, first: bytes, second: bytes) -> bytes:
    return joined(map(operator.mul, read(first, 4)[::2], read(second, 4)[::2]), 8)


def _by_truth_table(first: bytes, second: bytes, third: bytes, table: int) -> bytes:
    """Combine three values bit by bit. Bit n of `table` is the result for inputs that spell n."""
    a, b, c = map(from_bytes, (first, second, third))
    result = 0
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return to_bytes(result, len(first))


def integer_operations() -> Table:
    for name, combine in BITWISE.items():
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
    for letter, size in INTEGERS.items():
        for name, combine in signed.items():
            yield f"vp{name}{letter}", partial(_pairwise, signed_in, size, combine)
        yield f"vpminu{letter}", partial(_pairwise, unsigned_in, size, min)
        yield f"vpmaxu{letter}", partial(_pairwise, unsigned_in, size, max)
        for name, (read, move) in _SHIFTS.items():
            yield f"vp{name}{letter}", partial(_shift, read, size, move)
            yield f"vp{name}v{letter}", partial(_shift_each, read, size, move)
    yield "vpmuldq", partial(_multiply_wide, signed_in)
    yield "vpmuludq", partial(_multiply_wide, unsigned_in)
    yield "vpternlogd", _by_truth_table
    yield "vpternlogq", _by_truth_table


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


def _to_unsigned(size: int, source: bytes) -> bytes:
    number = _real(source, size)
    if not 0 <= number < 1 << 32:
        raise OverflowError("the result depends on the size of the register")
    return to_bytes(int(number))


def real_operations() -> Table:
    operations: dict[str, Callable[[float, float], float]] = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "min": lambda first, second: first if first < second else second,
        "max": lambda first, second: first if first > second else second,
    }
    for letter, size in REALS.items():
        for name, combine in operations.items():
            yield f"v{name}s{letter}", partial(_scalar, size, combine)
        yield f"vcvtsi2s{letter}", partial(_from_integer, size, True)
        yield f"vcvtusi2s{letter}", partial(_from_integer, size, False)
        yield f"vcvtts{letter}2usi", partial(_to_unsigned, size)
    yield "vcvtss2sd", lambda target, source: _with_real(target, 8, _real(source, 4))
    yield "vcvtsd2ss", lambda target, source: _with_real(target, 4, _real(source, 8))
