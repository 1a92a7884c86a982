"""Recognises small Python loops that poll MPI. One that sleeps is hardly ever caught in MPI."""

import ast
from functools import cache
from pathlib import Path

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Frame

MAX_LOOP_LINES = 6
MAX_SOURCE_BYTES = 1 << 20
_WORK = (ast.While, ast.For, ast.comprehension, ast.MatMult)
_IDLE_CALLS = {
    "sleep",
    "sched_yield",
    "time",
    "monotonic",
    "perf_counter",
    "Wtime",
    "print",
    "all",
    "any",
}


@cache
def polled_in_loop(frame: Frame) -> str | None:
    """Return the MPI call that a small `while` loop around the frame's line polls with, if any."""
    path, line = Path(frame.file or ""), frame.line or 0
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        return None
    for loop in ast.walk(ast.parse(path.read_bytes())):
        if not isinstance(loop, ast.While) or not loop.end_lineno:
            continue
        is_around = loop.end_lineno - MAX_LOOP_LINES < loop.lineno <= line <= loop.end_lineno
        if is_around and (poll := _sole_poll(loop)):
            return poll
    return None


def _sole_poll(loop: ast.While) -> str | None:
    """Return the loop's polling call, or None if it has an inner loop or calls anything else."""
    inside = [node for node in ast.walk(loop) if node is not loop]
    if any(isinstance(node, _WORK) for node in inside):
        return None
    functions = (node.func for node in inside if isinstance(node, ast.Call))
    called = [ast.unparse(function).rpartition(".")[2] for function in functions]
    calls = {f"MPI_{name.capitalize()}" for name in called if name not in _IDLE_CALLS}
    return min(calls) if calls and all(meaning_of(call).polls for call in calls) else None
