"""Dask's frames, its own threads, and the call of Dask's that a thread waits in."""

import re
from itertools import dropwhile, takewhile
from typing import Literal

from hangscope.analysis.job.sites import FrameRules
from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.python_names import plain_name, standard_name
from hangscope.model.frames.user_code import is_standard_script

WaitKind = Literal["results", "lock", "other"]
_FILE = re.compile(r"-packages/(?P<package>dask|distributed)/(?P<module>[\w/]+)\.py$")
_RUNS_TASK = ("_run_task", "_run_actor", "apply_function", "apply_function_actor")
_FOR_RESULTS = ("result", "exception", "gather", "wait", "get", "__next__", "compute")


class DaskFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return bool(_FILE.search(frame.file or ""))

    def is_service(self, start: Frame | None, python: Stack) -> bool:
        """Dask's loops, its profiler, its idle threads and those that watch its processes."""
        is_thread = bool(python) and plain_name(python[-1]) == "_bootstrap"
        is_dasks = any("-packages/distributed/" in (frame.file or "") for frame in python)
        return is_thread and is_dasks and not runs_task(python)

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        frames = _frames_of_wait(python)
        public = [frame for frame in frames if not plain_name(frame).startswith("_run_")]
        found = _FILE.search(public[-1].file or "") if public else None
        return f"{found['package']}.{public[-1].function}" if found else None


def runs_task(python: Stack) -> bool:
    return any(plain_name(f) in _RUNS_TASK and _FILE.search(f.file or "") for f in python)


def wait_kind(python: Stack) -> WaitKind | None:
    """Return what a thread asks of the scheduler, if it waits for an answer."""
    frames = _frames_of_wait(python)
    if any((f.file or "").endswith(("/lock.py", "/semaphore.py")) for f in frames):
        return "lock"
    in_client = (plain_name(f) for f in frames if (f.file or "").endswith("/client.py"))
    if any(name in _FOR_RESULTS for name in in_client):
        return "results"
    return "other" if frames else None


def _frames_of_wait(python: Stack) -> list[Frame]:
    """Return Dask's frames between a wait for one of its loops and the code that called it."""
    if not python or standard_name(python[0]) != "threading.wait":
        return []
    outer = dropwhile(is_standard_script, python)
    frames = list(takewhile(lambda frame: _FILE.search(frame.file or ""), outer))
    is_for_loop = any(plain_name(frame) in ("sync", "__next__") for frame in frames[:2])
    return frames if is_for_loop and "/distributed/" in (frames[0].file or "") else []
