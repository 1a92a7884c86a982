"""Runs in the copy of a process's interpreter, after question.py and under the same rules.

It has what the questions of libraries share: the threads, and the objects that frames refer to.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import FrameType
    from typing import Any

    from .question import MAX_NAMES, NOT_OWN, stacks

MAX_ITEMS = 32  # of one list, set or dictionary
# These packages' objects lead to much that changes all the time, and to nothing that a user named.
NOT_ENTERED = ("builtins", "asyncio", "_asyncio", "logging", "distributed", "tornado")
_tids: "dict[int, int]" = {}


def name_threads(pairs: bytes) -> int:
    """Note the kernel's number for each thread's ident, and return how many there are."""
    numbers = [int(word) for word in pairs.split()]
    _tids.update((numbers[at], numbers[at + 1]) for at in range(0, len(numbers), 2))
    return len(_tids)


def frames_by_tid() -> "dict[int, list[FrameType]]":
    return {_tids[ident]: frames for ident, frames in stacks().items() if ident in _tids and frames}


def is_own(frame: "FrameType") -> bool:
    return not any(part in frame.f_code.co_filename for part in NOT_OWN)


def program_frame(frames: "list[FrameType]") -> "FrameType | None":
    """Return the user's innermost frame, or else that of an installed package."""
    installed = (frame for frame in frames if "-packages/" in frame.f_code.co_filename)
    return next(filter(is_own, frames), None) or next(installed, None)


def frame_record(frame: "FrameType", line: "int | None" = None) -> "dict[str, Any]":
    code = frame.f_code
    # cloudpickle takes the file's name out of a function, but leaves it among its globals.
    is_pickled = code.co_filename == "<dynamic-code>"
    file = frame.f_globals.get("__file__", code.co_filename) if is_pickled else code.co_filename
    return {"function": code.co_name, "file": str(file), "line": line or frame.f_lineno}


def named_objects(frames: "Iterable[FrameType]") -> "Iterator[tuple[str, Any]]":
    """Yield the variables that the frames use, then their attributes and items, with names."""
    named = []
    for frame in frames:
        used = [name for name in frame.f_code.co_names if name in frame.f_globals]
        named += [(name, frame.f_globals[name]) for name in used]
        if frame.f_locals is not frame.f_globals:
            named += list(frame.f_locals.items())[:MAX_NAMES]
    yield from named
    for _ in range(2):
        named = [part for name, value in named[:MAX_NAMES] for part in _parts_of(name, value)]
        yield from named


def _parts_of(name: str, value: "Any") -> "list[tuple[str, Any]]":
    kind = type(value)
    if issubclass(kind, dict) and len(value) <= MAX_ITEMS:
        return [(f"{name}[...]", item) for item in dict.values(value)]
    if kind in (list, tuple, set) and len(value) <= MAX_ITEMS:
        return [(f"{name}[...]", item) for item in value]
    if str(kind.__module__).partition(".")[0] in NOT_ENTERED:
        return []
    try:
        attributes = list(object.__getattribute__(value, "__dict__").items())
    except (AttributeError, TypeError):
        return []
    return [(f"{name}.{key}", item) for key, item in attributes[: 2 * MAX_ITEMS]]


def name_of(wanted: object, frames: "Iterable[FrameType]") -> "str | None":
    return next((name for name, value in named_objects(frames) if value is wanted), None)
