"""Watching a running thread's stack, where its registers cannot be had.

A stack also holds what is left of calls that have returned, and nothing marks where that begins.
But a word that changes lies in a call that is going on, so all the frames above it are live.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.model.verbose import Attempt

from ..words import WORD_BYTES
from .interface import STACK_BYTES, Mapping
from .live_thread import LiveThread
from .procfs import PAGE

MAX_STACK_BYTES = 64 << 20
SECONDS = 1.0
CPU_SECONDS = 0.04  # of the thread's, in which a change must show
ENOUGH_STATES, SETTLING_CPU_SECONDS = 12, 0.006
MANY_VALUES = 10  # of one word. The functions that a spin calls leave fewer there


class StackChanges(NamedTuple):
    start: int
    stack: bytes  # one copy, from the deepest page that changed
    changed: frozenset[int]  # the addresses of the words that were seen with several values
    busy_words: int  # how many of them had a new value nearly each time


def watch_stack(thread: LiveThread, mapping: Mapping) -> StackChanges | None:
    """Returns None if the thread wrote nothing new on its stack while it was watched."""
    with _on_another_cpu(thread):
        return _watch(thread, mapping)


@contextlib.contextmanager
def _on_another_cpu(thread: LiveThread) -> Iterator[None]:
    """From its own CPU, a thread that yields is only ever seen where it yields."""
    allowed = os.sched_getaffinity(0)
    with Attempt("move to another CPU", OSError):
        os.sched_setaffinity(0, allowed - {thread.last_cpu()} or allowed)
    try:
        yield
    finally:
        with Attempt("move back to all CPUs", OSError):
            os.sched_setaffinity(0, allowed)


def _watch(thread: LiveThread, mapping: Mapping) -> StackChanges | None:
    start = _deepest_changing_page(thread, mapping)
    if start is None:
        return None
    size = min(STACK_BYTES + PAGE, mapping.end - start)
    states: dict[bytes, None] = {}
    began, end = thread.cpu_seconds(), time.monotonic() + SECONDS
    while len(states) < ENOUGH_STATES and time.monotonic() < end:
        states.update((thread.memory.read(start, size), None) for _ in range(ENOUGH_STATES))
        allowed = SETTLING_CPU_SECONDS if len(states) > 1 else CPU_SECONDS
        if thread.cpu_seconds() - began > allowed or not _is_running(thread):
            break
    whole = [memoryview(state).cast("Q") for state in states if len(state) == size]
    counts = [len(set(values)) for values in zip(*whole, strict=True)]
    changed = frozenset(start + WORD_BYTES * at for at, count in enumerate(counts) if count > 1)
    busy_words = sum(count >= MANY_VALUES for count in counts)
    return StackChanges(start, whole[-1].tobytes(), changed, busy_words) if changed else None


def _deepest_changing_page(thread: LiveThread, mapping: Mapping) -> int | None:
    memory = thread.memory
    runs = memory.resident_runs(max(mapping.start, mapping.end - MAX_STACK_BYTES), mapping.end)
    first = [memory.read(start, end - start) for start, end in runs]
    began, deadline = thread.cpu_seconds(), time.monotonic() + SECONDS
    while time.monotonic() < deadline and thread.cpu_seconds() - began < CPU_SECONDS:
        for (start, end), before in zip(runs, first, strict=True):
            if (now := memory.read(start, end - start)) != before:
                offsets = range(0, end - start, PAGE)
                at = next(at for at in offsets if now[at : at + PAGE] != before[at : at + PAGE])
                return max(start, start + at - PAGE)
        if not _is_running(thread):
            break
    return None


def _is_running(thread: LiveThread) -> bool:
    time.sleep(0.0001)  # it may be waiting for the very CPU that we are on
    return not thread.asleep_in()
