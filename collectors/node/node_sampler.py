"""Sampling every process of the job on this node, each within its own deadline."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hangscope.model.capture import Call, Process
from hangscope.model.mpi_names import POLLING, STARTUP

from ..deadline import within
from ..progress.return_watchpoints import ReturnWatchpoints
from ..progress.tracks import Track, add_python_stacks
from ..runtimes.python.loops import polled_in_loop
from ..runtimes.python.stacks import SpyThread, python_threads
from ..tables import Tables
from ..target.pause import ARCHITECTURE
from .worker import Worker, WorkerError

PROCESS_SECONDS = 15
CATCH_SECONDS = 0.4  # for the whole node
SPIN_SHARE = 0.03  # of its CPU time in the kernel
FEW_PROCESSES = 12  # with more, any one syscall will do for each
MAX_SPIES = 4
ORDER = ("rank", "launcher", "child", "wrapper", "other")
MORE_TIME = "Attach again with a longer --deadline."
INFLATE = "Build without -gz, or give the offsets in the bundle to `addr2line`."
DENIED = (
    "Start the ranks through `hangscope allow-attach --`; `hangscope doctor` shows what forbids it."
)
DENIED_LAUNCHER = "If no rank starts, run the launcher through `hangscope allow-attach --` too."


class NodeSampler:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._worker = Worker()
        self._worker.start()  # it imports its libraries while the job is being listed
        self._tracks: dict[int, dict[int, Track]] = {}
        self._processes: list[Process] = []
        self._python: set[int] = set()
        self._failed: set[int] = set()
        self._pollers: set[int] = set()

    def first_sample(self, seconds: float, python: set[int], is_last: bool) -> None:
        self._processes = sorted(self._tables.node.processes, key=lambda p: ORDER.index(p.role))
        for process in self._processes:
            self._tracks[process.pid] = {t.tid: Track(process.pid, t) for t in process.threads}
        self._python = python
        self._sample_all(seconds, first=True, last=is_last)

    def start_window(self) -> None:
        tracks = [track for found in self._tracks.values() for track in found.values()]
        for track in tracks:
            track.start_window()
        self._watchpoints = ReturnWatchpoints(tracks)

    def sample(self, seconds: float, finish: threading.Event) -> None:
        end = time.monotonic() + seconds
        untouched = self._watchpoints.untouched()
        for process in self._processes:
            if not finish.is_set():
                self._sample(process, end, first=False, spared=untouched)
        within(1, self._watchpoints.poll)

    def last_sample(self, seconds: float) -> None:
        self._watchpoints.close()
        self._sample_all(seconds, first=False, last=True)

    def close(self) -> None:
        self._worker.stop()

    def _sample_all(self, seconds: float, first: bool, last: bool) -> None:
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(min(MAX_SPIES, os.cpu_count() or 1)) as pool:
            spies = {
                process.pid: pool.submit(self._spy, process, end)
                for process in self._processes
                if process.pid in self._python and process.role in ("rank", "child")
            }
            for process in self._processes:
                self._sample(process, end, first)
                if last:
                    self._catch_syscalls(process, end)
                    self._find_poll_loop(
                        process, lambda: self._worker.polled_in_loop(self._seconds(end))
                    )
            for process in self._processes:
                if process.pid in spies:
                    self._add_python(process, spies[process.pid].result())
                    if last:
                        self._find_poll_loop(process, partial(self._polled_in_python, process))
                if last:
                    self._drop_passing_poll(process)

    def _sample(
        self, process: Process, end: float, first: bool, spared: Container[int] = ()
    ) -> None:
        tracks = self._tracks[process.pid]
        tids = [tid for tid, track in tracks.items() if track.has_run() and tid not in spared]
        process.state = process.threads[0].state if process.threads else "X"
        if not tids or process.pid in self._failed or process.state in "ZX":
            return
        if time.monotonic() > end:
            self._fail(process, "stacks not sampled in time", MORE_TIME)
            return
        try:
            samples = self._worker.sample(self._seconds(end), process.pid, tids)
        except (ProcessLookupError, FileNotFoundError):
            return
        except PermissionError:
            remedy = DENIED_LAUNCHER if process.role == "launcher" else DENIED
            self._fail(process, "no stacks or syscalls: ptrace is denied", remedy)
            return
        except WorkerError as error:
            self._fail(process, f"no stacks: {error}", "Attach again; if it recurs, report it.")
            return
        for tid, sample in samples.items():
            tracks[tid].add_sample(sample, self._tables)
            for path in sample.without_lines:
                name = os.path.basename(path)
                what = f"no source lines in {name}: its compressed debug info is too large"
                self._tables.gap(what, INFLATE, process)
            if sample.failure and process.tracer:
                what = f"no stack of a running thread: {process.tracer} is tracing it"
                self._tables.gap(what, "Detach the debugger and attach again.", process)
            elif sample.failure:
                self._tables.gap(f"no stack of a running thread: {sample.failure}", DENIED, process)
        # A call is read once, and again only where a poller is caught in one.
        polls = any(sample.call_name in POLLING for sample in samples.values())
        if process.library and (first or polls) and process.role in ("rank", "other"):
            self._read_calls(process, end)

    def _read_calls(self, process: Process, end: float) -> None:
        if ARCHITECTURE != "x86_64" and any(thread.call for thread in process.threads):
            what = f"peers, tags and communicators are not read on {ARCHITECTURE}"
            self._tables.gap(what, "The diagnosis rests on stacks; check it against the source.")
        beside = [p for p in self._processes if p.role == "rank" and p.world == process.world]
        ranks = list(dict.fromkeys(p.rank or 0 for p in (process, *beside)))
        try:
            readings = self._worker.read_calls(self._seconds(end), ranks)
        except (WorkerError, OSError) as error:
            what = f"no arguments of the MPI call: {error}"
            self._tables.gap(what, "The diagnosis rests on its stack.", process)
            return
        for tid, reading in readings.items():
            self._tracks[process.pid][tid].add_reading(reading, process, self._tables)

    def _catch_syscalls(self, process: Process, end: float) -> None:
        # Only on x86-64 can a stop's race with epoll_wait be undone, so only there risk many.
        if ARCHITECTURE != "x86_64" or process.pid in self._failed or time.monotonic() > end:
            return
        for track in self._tracks[process.pid].values():
            thread, counters = track.thread, track.latest
            if not counters or counters.state != "R" or counters.system_share < SPIN_SHARE:
                continue
            # In start-up there are no arguments to read, so the syscalls are all the evidence.
            starting = bool(thread.call and thread.call.name in STARTUP)
            is_crowded = len(self._processes) > FEW_PROCESSES
            known = (thread.syscall and (thread.syscall.fds or is_crowded)) or (
                thread.call and thread.changes
            )
            if starting or not known:
                with contextlib.suppress(WorkerError, OSError):
                    seconds = CATCH_SECONDS / len(self._processes)
                    for syscall in self._worker.catch_syscalls(seconds, thread.tid, starting):
                        track.add_syscall(syscall)

    def _find_poll_loop(self, process: Process, find: Callable[[], str | None]) -> None:
        if not process.threads or not process.library or process.pid in self._failed:
            return
        main = process.threads[0]
        may_poll = not main.call or main.call.name in POLLING
        if may_poll and main.was_awake:
            with contextlib.suppress(WorkerError, OSError):
                if name := find():
                    main.call = main.call or Call(name)
                    self._pollers.add(process.pid)

    def _drop_passing_poll(self, process: Process) -> None:
        """A rank that computes, and only now and then tests a request, is not waiting for it."""
        for track in self._tracks[process.pid].values():
            thread = track.thread
            is_seldom = (
                2 * track.samples_in_call < thread.samples and process.pid not in self._pollers
            )
            if thread.call and thread.call.name in POLLING and is_seldom:
                thread.call = None

    def _polled_in_python(self, process: Process) -> str | None:
        index = process.threads[0].python_stack
        found = (
            None
            if index is None
            else within(1, lambda: polled_in_loop(self._tables.node.stacks[index][0]))
        )
        return found if isinstance(found, str) else None

    def _spy(self, process: Process, end: float) -> list[SpyThread] | Exception:
        if time.monotonic() > end:
            return TimeoutError("not sampled in time")
        return within(self._seconds(end), lambda: python_threads(process.pid))

    def _add_python(self, process: Process, spied: list[SpyThread] | Exception) -> None:
        if not isinstance(spied, Exception):
            add_python_stacks(process, spied, self._tables)
            return
        self._python.discard(process.pid)
        stacks = (self._tables.node.stacks[t.stack] for t in process.threads if t.stack is not None)
        # An interpreter that has ended, or not begun, has no stack to miss.
        if any("PyEval_EvalFrame" in (f.function or "") for stack in stacks for f in stack):
            remedy = "Check that py-spy supports this version of Python."
            self._tables.gap(f"no Python stack: {spied}", remedy, process)

    def _fail(self, process: Process, what: str, remedy: str) -> None:
        self._failed.add(process.pid)
        for thread in process.threads:
            thread.lost_sight = thread.stack is not None and bool(thread.cpu_ms)
        self._tables.gap(what, remedy, process)

    @staticmethod
    def _seconds(end: float) -> float:
        return max(2, min(PROCESS_SECONDS, end - time.monotonic()))
