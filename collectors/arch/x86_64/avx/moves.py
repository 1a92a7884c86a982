"""Instructions that move a whole register, or one part of it."""

from functools import partial

from .elements import INTEGERS, REALS, WIDEST_BYTES, Table, split

_PARTS = {"128": 16, "32x4": 16, "64x2": 16, "32x8": 32, "64x4": 32}


def _extract(size: int, source: bytes, index: int = 0) -> bytes:
    elements = split(source, size)
    return elements[index % len(elements)]


def _insert(size: int, target: bytes, source: bytes, index: int = 0) -> bytes:
    elements = split(target, size)
    elements[index % len(elements)] = source[:size]
    return b"".join(elements)


def _move_element(size: int, index: int, *sources: bytes) -> bytes:
    """Move one element: merge the second of two sources into the first, or copy a lone one."""
    if len(sources) == 1:
        return _extract(size, sources[0], index)
    return _insert(size, sources[0], sources[1], index)


def _broadcast(size: int, source: bytes) -> bytes:
    return source[:size] * (WIDEST_BYTES // size)


def operations() -> Table:
    whole = ["ups", "upd", "aps", "apd", "ntdq", "ntps", "ntpd", "dqa32", "dqa64", "dqa", "dqu"]
    for form in (*whole, "dqu8", "dqu16", "dqu32", "dqu64"):
        yield f"vmov{form}", bytes
    yield "vmovd", partial(_extract, 4)
    yield "vextractps", partial(_extract, 4)
    yield "vmovq", partial(_extract, 8)
    yield "vmovddup", lambda source: b"".join(2 * half for half in split(source, 8)[::2])
    yield "vmovlhps", lambda first, second: first[:8] + second[:8]
    yield "vmovhlps", lambda first, second: second[8:] + first[8:]
    for letter, size in INTEGERS.items():
        yield f"vpextr{letter}", partial(_extract, size)
        yield f"vpinsr{letter}", partial(_insert, size)
        yield f"vpbroadcast{letter}", partial(_broadcast, size)
    for letter, size in REALS.items():
        yield f"vmovs{letter}", partial(_move_element, size, 0)
        yield f"vmovlp{letter}", partial(_move_element, 8, 0)
        yield f"vmovhp{letter}", partial(_move_element, 8, 1)
        yield f"vbroadcasts{letter}", partial(_broadcast, size)
    for kind in "if":
        for part, size in _PARTS.items():
            yield f"vextract{kind}{part}", partial(_extract, size)
            yield f"vinsert{kind}{part}", partial(_insert, size)
            yield f"vbroadcast{kind}{part}", partial(_broadcast, size)
