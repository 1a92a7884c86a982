"""Instructions whose result is a mask, with one bit for each element, or the CPU's flags."""

import operator
from collections.abc import Callable
from functools import partial

from ....words import from_bytes, to_bytes, to_unsigned
from .arithmetic import BITWISE
from .elements import INTEGERS, Binary, Reader, Table, signed_in, unsigned_in

CARRY_FLAG, ZERO_FLAG = 0x1, 0x40
_COMPARISONS: dict[str, Binary] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "nlt": operator.ge,
    "nle": operator.gt,
}


def _compare(read: Reader, size: int, holds: Binary, first: bytes, second: bytes) -> bytes:
    results = map(holds, read(first, size), read(second, size))
    return to_bytes(sum(bool(result) << index for index, result in enumerate(results)))


def _combine(size: int, combine: Callable[..., int], *sources: bytes | int) -> bytes:
    numbers = (s if isinstance(s, int) else from_bytes(s[:size]) for s in sources)
    return to_bytes(combine(*numbers), size)


def _test_either(size: int, first: bytes, second: bytes) -> bytes:
    either = from_bytes(first[:size]) | from_bytes(second[:size])
    return bytes([ZERO_FLAG * (either == 0) | CARRY_FLAG * (either == to_unsigned(-1, size))])


def _test_both(first: bytes, second: bytes) -> bytes:
    mask, bits = from_bytes(first), from_bytes(second)
    return bytes([ZERO_FLAG * (mask & bits == 0) | CARRY_FLAG * (~mask & bits == 0)])


def operations() -> Table:
    on_masks: dict[str, Callable[..., int]] = {
        **BITWISE,
        "xnor": lambda first, second: ~(first ^ second),
        "not": operator.invert,
        "mov": int,
        "shiftl": operator.lshift,
        "shiftr": operator.rshift,
    }
    for letter, size in INTEGERS.items():
        for name, combine in on_masks.items():
            yield f"k{name}{letter}", partial(_combine, size, combine)
        for name, holds in _COMPARISONS.items():
            yield f"vpcmp{name}{letter}", partial(_compare, signed_in, size, holds)
            yield f"vpcmp{name}u{letter}", partial(_compare, unsigned_in, size, holds)
        yield f"vpcmpgt{letter}", partial(_compare, signed_in, size, operator.gt)


def flag_operations() -> Table:
    """Return the instructions that only set flags, so that all their operands are sources."""
    yield "vptest", _test_both
    for letter, size in INTEGERS.items():
        yield f"kortest{letter}", partial(_test_either, size)
