"""Telling OpenSHMEM's libraries, and the calls in which a PE waits for others."""

import re
from collections.abc import Sequence

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import module_name

_LIBRARY = re.compile(r"lib(oshmem|sma)[.-]")  # Open MPI's, and Sandia's or Cray's
_ENTRY = re.compile(
    r"(?:oshmem_|_|p)?shmem_"
    r"(?:u?(?:char|short|int|long|longlong)\d*_|(?:float|double|longdouble|complex[df]|size)_)?"
    r"(?P<call>\w+?)(?:32|64|mem)?(?:_f|_)?"
)
PUT = "shmem_put"  # stands in the source for every call that writes to another PE's memory
WRITES_TO_A_PE = re.compile(
    r"shmem_(\w+_)?(p|i?put(mem|\d+)?(_signal)?(_nbi)?|set|add|inc|f(add|inc)|c?swap|signal_op)"
)
_PROGRESS = re.compile(r"progress|wait|yield|poll|barrier", re.IGNORECASE)
_ONLY_WAITS = re.compile(r"shmem_(barrier|sync|wait|set_lock|signal_wait|finalize|init)")


def is_shmem_library(frame: Frame) -> bool:
    return bool(_LIBRARY.match(module_name(frame)))


def shmem_entry(frames: Sequence[Frame]) -> tuple[str, int] | None:
    """Return the waiting call that a stack is in, without its type, and its frame's index."""
    inside = [at for at, frame in enumerate(frames) if is_shmem_library(frame)]
    matches = (_ENTRY.fullmatch(frames[at].function or "") for at in reversed(inside))
    found = next(filter(None, matches), None)
    name = f"shmem_{found['call']}" if found else ""
    return (name, inside[-1]) if meaning_of(name).kind != "other" else None


def is_waiting_in_shmem(frames: Sequence[Frame]) -> bool:
    """Return whether a stack is in a call that only waits, or in the waiting part of another."""
    entry = shmem_entry(frames)
    if not entry:
        return False
    inner = (frame.function or "" for frame in frames[: entry[1]])
    return bool(_ONLY_WAITS.match(entry[0])) or any(map(_PROGRESS.search, inner))
