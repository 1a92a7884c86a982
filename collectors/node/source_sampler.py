"""What a sample says in the program's own terms: its variables, and the source around them."""

from collections.abc import Sequence

from hangscope.model.capture import Process, Thread
from hangscope.model.frames.user_code import is_users_source
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import record_variables

from ..source.excerpts import ExcerptRecorder
from .worker import Worker, WorkerError

PROCESS_SECONDS = 4


class SourceSampler:
    def __init__(self, tables: Tables, worker: Worker, source_folders: Sequence[str]) -> None:
        self._tables, self._worker = tables, worker
        self._excerpts = ExcerptRecorder(tables.node, source_folders)
        self._has_failed = False

    def read_variables(self, process: Process, sampled: list[int], first: bool) -> None:
        """Of the native frames of the process that the worker sampled last."""
        threads = {
            thread.tid: thread
            for thread in process.threads
            if thread.tid in sampled and self._is_worth_reading(process, thread, first)
        }
        if not threads or self._has_failed:
            return
        try:
            found = self._worker.read_variables(PROCESS_SECONDS, list(threads))
        except (WorkerError, OSError) as error:
            self._has_failed = True  # the other ranks run the same program
            remedy = "Attach with --no-source to leave them out; -v tells how far it got."
            self._tables.gap(f"no variables: {error}", remedy)
            return
        for tid, frames in found.items():
            record_variables(threads[tid], frames, self._tables)

    def quote(self) -> None:
        """Records the source around every frame that has been sampled so far."""
        self._excerpts.record()

    def _is_worth_reading(self, process: Process, thread: Thread, first: bool) -> bool:
        leads = process.role in ("rank", "other") and (thread.tid == process.pid or thread.call)
        has_moved = thread.changes or not thread.call
        if not leads or not (first or has_moved) or thread.stack is None:
            return False
        return any(map(is_users_source, self._tables.node.stacks[thread.stack]))
