"""Telling a thread that runs an event loop of asyncio or uvloop."""

from itertools import dropwhile, takewhile

from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.python_names import plain_name
from hangscope.model.frames.user_code import is_interpreter, is_standard_script


def runs_event_loop(native: Stack, python: Stack) -> bool:
    return any(map(_is_loop_step, python)) or any(map(_is_uvloop, native))


def runs_dasks_loop(native: Stack, python: Stack) -> bool:
    """Return whether a thread runs an event loop that Dask, and not the program, has started."""
    outside = dropwhile(lambda frame: not _is_loop_step(frame), python)
    starters = (f.file or "" for f in list(outside) or python if not is_standard_script(f))
    return runs_event_loop(native, python) and "-packages/distributed/" in next(starters, "")


def is_between_tasks(native: Stack, python: Stack) -> bool:
    """Return whether a thread is in the loop itself, and not in one of its tasks or callbacks."""
    in_library = takewhile(lambda frame: not is_interpreter(frame), native)
    is_selecting = bool(python) and is_standard_script(python[0])
    return (is_selecting and any(map(_is_loop_step, python[:2]))) or any(
        map(_is_uvloop, in_library)
    )


def _is_loop_step(frame: Frame) -> bool:
    return plain_name(frame) == "_run_once"


def _is_uvloop(frame: Frame) -> bool:
    return "/uvloop/loop." in (frame.module or "")
