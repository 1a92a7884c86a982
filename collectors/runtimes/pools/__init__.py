"""Reads the thread pools of concurrent.futures and multiprocessing."""

from pathlib import Path

from hangscope.model.capture import Node, Process, ThreadPool
from hangscope.model.frames.python_names import standard_name

from ..interface import LibraryQuestion, Runtime, stacks_of


def _applies(process: Process, node: Node) -> bool:
    """A pool matters only if one of its threads waits inside a task."""
    for thread in process.threads[1:]:
        names = list(map(standard_name, stacks_of(thread, node)[1]))
        is_in_task = "thread.run" in names or "pool.worker" in names[1:]
        if is_in_task and names[0] == "threading.wait":
            return True
    return False


def _record(process: Process, node: Node, pools: tuple[ThreadPool, ...] | None) -> None:
    process.thread_pools = pools


_QUESTION = LibraryQuestion(
    "its thread pools",
    Path(__file__).with_name("question.py"),
    "thread_pools",
    tuple[ThreadPool, ...],
    _applies,
    _record,
)
POOLS = Runtime("pools", question=_QUESTION)
