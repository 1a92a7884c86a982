"""Puts what py-spy saw into the capture."""

from collections.abc import Sequence
from contextlib import closing

from hangscope.model.capture import Node, Process
from hangscope.model.recording.tables import Tables
from hangscope.model.verbose import Attempt

from ...target.interface import Mapping
from ...target.live import LiveProcess
from .loops import polled_in_loop
from .profile import sample_main_thread
from .stacks import SpyThread, python_threads, runs_python


class PythonReader:
    """See InterpreterReader."""

    sample_main_thread = staticmethod(sample_main_thread)

    def runs_in(self, mappings: Sequence[Mapping]) -> bool:
        return runs_python(mappings)

    def read_threads(self, pid: int) -> list[SpyThread]:
        threads = python_threads(pid)
        # Before Python 3.11, and in a container, py-spy lacks our numbers for the threads.
        with Attempt("find the threads' descriptors", OSError), closing(LiveProcess(pid)) as live:
            tids = {live.thread_pointer(tid): tid for tid in live.thread_numbers().values()}
            for thread in threads:
                thread.os_thread_id = tids.get(thread.thread_id or 0, thread.os_thread_id)
        return threads

    def record(self, process: Process, threads: list[SpyThread], tables: Tables) -> None:
        by_tid = {thread.tid: thread for thread in process.threads}
        for spied in threads:
            thread = by_tid.get(spied.os_thread_id or 0)
            # In a container the interpreter has other numbers for its threads.
            if not thread and (spied.thread_name == "MainThread" or len(threads) == 1):
                thread = process.threads[0]
            if not thread:
                continue
            thread.holds_gil = spied.owns_gil
            if spied.frames:
                index = tables.index(tables.node.stacks, spied.stack())
                if thread.python_stack not in (None, index):
                    thread.earlier_python_stack = thread.python_stack
                thread.python_stack = index

    def record_failure(self, process: Process, error: Exception, tables: Tables) -> None:
        stacks = (tables.node.stacks[t.stack] for t in process.threads if t.stack is not None)
        # An interpreter that has ended, or not begun, has no stack to miss.
        if any("PyEval_EvalFrame" in (f.function or "") for stack in stacks for f in stack):
            remedy = "Check that py-spy supports this version of Python."
            tables.gap(f"no Python stack: {error}", remedy, process)

    def polled_in_loop(self, process: Process, node: Node) -> str | None:
        index = process.threads[0].python_stack
        return None if index is None else polled_in_loop(node.stacks[index][0])
