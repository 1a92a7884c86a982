"""Samples of running threads that are begun early, so that nobody has to wait for them."""

import threading
from collections.abc import Iterable

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Process
from hangscope.model.verbose import Attempt

from ..target.live_thread import stack_pointer_of
from ..target.perf_events import RefusedError
from .tracks import Track

SPIN_SHARE = 0.03  # of its CPU time in the kernel
FEW_PROCESSES = 12
MAX_CAUGHT_THREADS = 16  # of one process


class StackPointers:
    """Finds where each running thread is on its stack, in a thread of its own, until `stop`.

    The kernel must be told how much of a stack to copy, so a first snapshot takes two samples. On
    a crowded node each waits for the thread's turn on a CPU.
    """

    def __init__(self, processes: Iterable[Process]) -> None:
        self._found: dict[int, int] = {}
        self._stopped = threading.Event()
        tids = [t.tid for process in processes for t in process.threads if t.state == "R"]
        threading.Thread(target=self._find, args=(tids,), daemon=True).start()

    def take(self, tids: Iterable[int]) -> dict[int, int]:
        """Return those of these threads' stack pointers that have been found and not yet taken."""
        return {tid: self._found.pop(tid) for tid in tids if tid in self._found}

    def stop(self) -> None:
        self._stopped.set()

    def _find(self, tids: list[int]) -> None:
        with Attempt("sample the stack pointers ahead", RefusedError, OSError):
            for tid in tids:
                if self._stopped.is_set():
                    return
                if pointer := stack_pointer_of(tid):
                    self._found[tid] = pointer


def threads_to_catch(tracks: Iterable[Track], processes_on_node: int) -> list[int]:
    """Return the threads that spin in and out of the kernel, and whose syscalls would tell more.

    On a crowded node, any one syscall will do for each.
    """
    tids, is_crowded = [], processes_on_node > FEW_PROCESSES
    for track in tracks:
        thread, counters = track.thread, track.latest
        if not counters or counters.state != "R" or counters.system_share < SPIN_SHARE:
            continue
        # In start-up there are no arguments to read, so the syscalls are all the evidence.
        is_starting = bool(thread.call and meaning_of(thread.call.name).kind == "startup")
        has_syscall = thread.syscall and (thread.syscall.fds or is_crowded)
        moves_between_calls = thread.call and thread.changes
        if is_starting or not (has_syscall or moves_between_calls):
            tids.append(thread.tid)
    return tids[:MAX_CAUGHT_THREADS]
