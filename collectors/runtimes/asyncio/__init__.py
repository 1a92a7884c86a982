"""Reads the tasks of asyncio's event loops, and of uvloop's."""

from pathlib import Path

from hangscope.model.capture import EventLoop, Node, Process, Thread
from hangscope.model.frames.event_loops import runs_dasks_loop, runs_event_loop

from ..interface import LibraryQuestion, Runtime, stacks_of


def _runs_programs_loop(thread: Thread, node: Node) -> bool:
    """Dask's own loops have hundreds of tasks, none of which is the program's."""
    native, python = stacks_of(thread, node)
    return runs_event_loop(native, python) and not runs_dasks_loop(native, python)


def _applies(process: Process, node: Node) -> bool:
    return any(_runs_programs_loop(thread, node) for thread in process.threads)


def _record(process: Process, node: Node, loops: dict[int, EventLoop] | None) -> None:
    for thread in process.threads:
        is_answered = loops and _runs_programs_loop(thread, node)
        thread.event_loop = loops.get(thread.tid) if loops and is_answered else None


_QUESTION = LibraryQuestion(
    "asyncio's tasks",
    Path(__file__).with_name("question.py"),
    "event_loops",
    dict[int, EventLoop],
    _applies,
    _record,
)
ASYNCIO = Runtime("asyncio", question=_QUESTION)
