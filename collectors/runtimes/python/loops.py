"""Small Python loops that poll. One that also sleeps is hardly ever caught inside MPI."""

import ast
from functools import cache
from pathlib import Path

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Frame

MAX_LOOP_LINES = 6
MAX_SOURCE_BYTES = 1 << 20


@cache
def polled_in_loop(frame: Frame) -> str | None:
    """The mpi4py poll in a small `while` loop around the frame's line. Reads its source file."""
    path, line = Path(frame.file or ""), frame.line or 0
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        return None
    for loop in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(loop, ast.While) or not loop.end_lineno:
            continue
        if loop.end_lineno - MAX_LOOP_LINES < loop.lineno <= line <= loop.end_lineno:
            used = (node.attr for node in ast.walk(loop) if isinstance(node, ast.Attribute))
            calls = (f"MPI_{name.capitalize()}" for name in used)
            if polls := [call for call in calls if meaning_of(call).polls]:
                return min(polls)
    return None
