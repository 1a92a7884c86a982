"""Recording the numbers and booleans that a thread's frames hold, in any language."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hangscope.model.capture import Frame, Scope, Thread, Variables
from hangscope.model.recording.tables import Tables

MAX_FRAMES = 8
MAX_VARIABLES = 48  # of one frame
MAX_INTEGER_BITS = 64  # a longer one may be a key, and not a number


class FrameValues(NamedTuple):
    frame: Frame  # equal to the one in the thread's stack
    values: Mapping[str, bool | int | float | None]  # None for one that could not be read
    taken: float | None = None  # when a live thread had them, by the monotonic clock
    declared_later: frozenset[str] = frozenset()


def record_variables(thread: Thread, frames: Sequence[FrameValues], tables: Tables) -> None:
    """Store the values in a thread's frames, innermost first. A second reading keeps the first."""
    recorded = []
    for frame, values, _, declared_later in frames[:MAX_FRAMES]:
        read_first = sorted(values.items(), key=lambda entry: entry[1] is None)
        if kept := dict(read_first[:MAX_VARIABLES]):
            later = tuple(name for name in kept if name in declared_later)
            scope = tables.index(tables.node.scopes, Scope(frame, tuple(kept), later))
            recorded.append(Variables(scope, tuple(map(_text, kept.values()))))
    if not recorded:
        return
    # A thread can have native and Python frames, which are read apart.
    is_native = bool(frames[0].frame.module)
    scopes = tables.node.scopes
    before = [v for v in thread.variables if bool(scopes[v.scope].frame.module) == is_native]
    taken = frames[0].taken or time.monotonic()
    first = tables.first_readings.setdefault((thread.tid, is_native), taken)
    if before:
        thread.variables_interval = round(taken - first, 2)
    thread.earlier_variables += tuple(before)
    thread.variables = (*recorded, *(v for v in thread.variables if v not in before))


def printed_number(text: str) -> bool | int | float | None:
    """Parse a number or boolean as a debugger or an interpreter prints it."""
    word = text.lower().strip(".")
    if word in ("true", "false"):
        return word == "true"
    if re.fullmatch(r"-?[0-9]{1,20}", word):
        return int(word)
    # gdb prints a NaN with its payload, as in -nan(0x8000000000000).
    number = re.fullmatch(
        r"(-?(?:nan|inf|[0-9]{1,30}\.?[0-9]{0,30}(?:e[-+]?[0-9]{1,3})?))(\(0x\w+\))?", word
    )
    return float(number[1]) if number else None


def _text(value: bool | int | float | None) -> str | None:
    if value is None or (isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS):
        return None
    return repr(value).lower()
