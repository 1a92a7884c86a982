"""Examining many jobs at once, each in its own process, so that none costs another its line."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from hangscope.errors import HangscopeError
from hangscope.scan.results import ScannedJob
from hangscope.sources.live.fanout import OnProgress
from hangscope.sources.live.schedulers.base import ListedJob

TICK_SECONDS = 0.2
Examine = Callable[[ListedJob], ScannedJob]


class Limits(NamedTuple):
    at_once: int
    job_seconds: float
    seconds: float  # for the whole scan


class _Examination(NamedTuple):
    job: ListedJob
    process: BaseProcess
    began: float


def examine_all(
    jobs: Sequence[ListedJob], examine: Examine, limits: Limits, on_progress: OnProgress | None
) -> list[ScannedJob]:
    """Return a line for every job, in their order. The deadline and Ctrl-C leave some unknown."""
    waiting, end = deque(jobs), time.monotonic() + limits.seconds
    running: dict[Connection, _Examination] = {}
    done: dict[str, ScannedJob] = {}
    unfinished = "The deadline came before it was judged", "Scan again with a longer --deadline."
    try:
        while (waiting or running) and time.monotonic() < end:
            while waiting and len(running) < limits.at_once:
                running |= _start(waiting.popleft(), examine)
            if on_progress:
                on_progress(f"Scanning {len(jobs)} jobs", len(done), len(jobs))
            ready = wait(list(running), TICK_SECONDS)
            for pipe, examination in list(running.items()):
                if pipe in ready or time.monotonic() > examination.began + limits.job_seconds:
                    done[examination.job.id] = _result_of(examination.job, pipe, limits)
                    _end(pipe, running.pop(pipe))
    except KeyboardInterrupt:
        unfinished = "The scan was interrupted before it was judged", "Scan again."
    finally:
        for pipe, examination in running.items():
            _end(pipe, examination)
    return [done.get(job.id) or _unknown(job, *unfinished) for job in jobs]


def _start(job: ListedJob, examine: Examine) -> dict[Connection, _Examination]:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_serve, args=(job, examine, theirs)
    )
    process.start()
    theirs.close()
    return {ours: _Examination(job, process, time.monotonic())}


def _serve(job: ListedJob, examine: Examine, pipe: Connection) -> None:
    os.setsid()  # so that the scheduler's commands end with it, and Ctrl-C reaches only the scan
    try:
        pipe.send(examine(job))
    except HangscopeError as error:
        pipe.send(_unknown(job, error.cause.rstrip("."), error.remedy))
    except Exception as error:
        pipe.send(_unknown(job, f"Internal error: {error!r}", _attach_to(job)))


def _result_of(job: ListedJob, pipe: Connection, limits: Limits) -> ScannedJob:
    if not pipe.poll():
        return _unknown(job, f"It gave no answer in {limits.job_seconds:.0f} s", _attach_to(job))
    try:
        result: ScannedJob = pipe.recv()
    except (EOFError, OSError):
        return _unknown(job, "The process that examined it was ended", _attach_to(job))
    return result


def _end(pipe: Connection, examination: _Examination) -> None:
    process = examination.process
    assert process.pid
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join(TICK_SECONDS)
    pipe.close()


def _unknown(job: ListedJob, summary: str, remedy: str) -> ScannedJob:
    return ScannedJob(*job, "unknown", summary, remedy=remedy)


def _attach_to(job: ListedJob) -> str:
    return f"Try `hangscope attach -v {job.id}`."
