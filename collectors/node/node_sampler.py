"""Sampling every process of the job on this node, each within its own deadline."""

import os
import threading
import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, Process
from hangscope.model.recording.tables import Tables, label_of
from hangscope.model.verbose import Attempt, log
from hangscope.model.wire import NO_SYSCALL_FILE, NO_WATCHPOINTS, PTRACE_DENIED

from ..arch.registry import HOST
from ..deadline import within
from ..pace.profiler import Profiler
from ..progress.return_watchpoints import ReturnWatchpoints
from ..progress.spinning_threads import StackPointers, threads_to_catch
from ..progress.tracks import Track
from ..progress.wait_loops import WaitLoops
from ..progress.work_signs import conclude_work, is_busy
from ..runtimes.interface import InterpreterReader
from ..runtimes.registry import read_source
from ..worker_results import ThreadSample
from .questioning import Questioning
from .resampling import resample
from .source_sampler import SourceSampler
from .worker import Worker, WorkerError

PROCESS_SECONDS = 15
CATCH_SECONDS = 0.4  # for the whole node
MAX_INTERPRETERS_AT_ONCE = 4
POLL_SAMPLES, STATE_SAMPLES = 12, 6
POLL_CATCH_SECONDS = SOURCE_SECONDS = 3  # for the whole node
ORDER = ("rank", "launcher", "child", "wrapper", "other")
MORE_TIME = "Attach again with a longer --deadline."
INFLATE = "Build without -gz, or give the offsets in the bundle to `addr2line`."
NO_SAMPLES = (
    "Ask for a lower kernel.perf_event_paranoid, and a container that allows perf_event_open. "
    "hangscope does not stop a thread to read it, since that can cut its I/O short."
)
DENIED = (
    "Start the ranks through `hangscope allow-attach --`; `hangscope doctor` shows what forbids it."
)
SANDBOXED = (
    "Waiting cannot be told from working there. Run the job on a Linux kernel, as runc does."
)
DENIED_LAUNCHER = "If no rank starts, run the launcher through `hangscope allow-attach --` too."


class NodeSampler:
    """Fills in the threads of a node's processes. Call `first_sample`; then, for a window,
    `start_window`, `sample` any number of times, and `last_sample`; then `close`."""

    def __init__(
        self, tables: Tables, with_source: bool = True, source_folders: Sequence[str] = ()
    ) -> None:
        self._tables = tables
        self._with_source = with_source
        self._worker = Worker()
        self._sources = SourceSampler(tables, self._worker, source_folders) if with_source else None
        self._worker.start()  # it imports its libraries while the job is being listed
        self._questioning = Questioning(tables, self._worker, with_source)
        self._tracks: dict[int, dict[int, Track]] = {}
        self._processes: list[Process] = []
        self._interpreters: dict[int, InterpreterReader] = {}
        self._failed: set[int] = set()
        self._in_poll_loops: set[int] = set()  # main threads whose machine code loops on a poll
        self._bare_pollers: set[int] = set()  # those whose source shows a loop that only polls

    def first_sample(
        self, seconds: float, interpreters: dict[int, InterpreterReader], is_last: bool
    ) -> None:
        """Also reads each call's arguments. `interpreters` has a reader for some of the pids."""
        self._processes = sorted(self._tables.node.processes, key=lambda p: ORDER.index(p.role))
        wait_loops = WaitLoops()
        for process in self._processes:
            self._tracks[process.pid] = {
                thread.tid: Track(process.pid, thread, wait_loops) for thread in process.threads
            }
        self._interpreters = interpreters
        self._stack_pointers = StackPointers(self._processes)
        self._sample_all(seconds, first=True, last=is_last)
        self._stack_pointers.stop()
        if not is_last:
            self._catch_waiting()
        if self._sources:
            self._sources.quote()

    def start_window(self) -> None:
        tracks = self._all_tracks()
        for track in tracks:
            track.start_window()
        self._window_start = time.monotonic()
        self._watchpoints = ReturnWatchpoints(tracks)
        if self._watchpoints.refusal:
            what = f"no proof that calls never ended: {self._watchpoints.refusal}"
            self._tables.gap(what, NO_WATCHPOINTS)

    def sample(self, seconds: float, finish: threading.Event) -> None:
        """Samples the threads that may have moved, and gives up once `finish` is set."""
        end = time.monotonic() + seconds
        untouched = self._watchpoints.untouched()
        for process in self._processes:
            if not finish.is_set():
                self._sample(process, end, first=False, spared=untouched)
        within(1, self._watchpoints.poll)

    def last_sample(self, seconds: float) -> None:
        self._watchpoints.close()
        self._sample_all(seconds, first=False, last=True)
        for track in self._catch_waiting():
            track.conclude_waiting()
        self._conclude_work()
        if self._sources:
            self._sources.quote()

    def ask_interpreters(self, seconds: float, is_last: bool) -> None:
        """After a sample. It can change the roles of processes."""
        readable = [p for p in self._tables.node.processes if p.pid not in self._failed]
        self._questioning.ask(readable, time.monotonic() + seconds, is_last)

    def start_profile(self, window: float) -> Profiler:
        return Profiler(self._tables, self._interpreters, window)

    def record_profile(self, profiler: Profiler, seconds: float) -> None:
        if profiler.record(self._worker.place_samples, seconds) and self._sources:
            self._sources.quote()

    def close(self) -> None:
        self._worker.stop()

    def _sample_all(self, seconds: float, first: bool, last: bool) -> None:
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(min(MAX_INTERPRETERS_AT_ONCE, os.cpu_count() or 1)) as pool:
            interpreted = {
                process.pid: pool.submit(self._read_interpreter, process, end)
                for process in self._processes
                if process.pid in self._interpreters and process.role in ("rank", "child", "other")
            }
            for process in self._processes:
                sampled = self._sample(process, end, first, catches_syscalls=last)
                if last:
                    in_code = partial(self._worker.polled_in_loop, self._seconds(end))
                    if self._find_poll_loop(process, in_code):
                        self._in_poll_loops.add(process.pid)
                if self._sources and time.monotonic() < end:
                    self._sources.read_variables(process, sampled, first)
            for process in self._processes:
                if process.pid in interpreted:
                    self._add_interpreted(process, interpreted[process.pid].result())
                    in_source = partial(self._polled_in_source, process)
                    if last and self._find_poll_loop(process, in_source):
                        self._bare_pollers.add(process.pid)
                    if last:
                        within(1, partial(read_source, process, self._tables.node))
        if last:
            self._tell_polling_from_work(has_window=not first)
            self._read_polled_requests(end)

    def _all_tracks(self) -> list[Track]:
        return [track for tracks in self._tracks.values() for track in tracks.values()]

    def _catch_waiting(self) -> list[Track]:
        """Looks for a sign of waiting in each thread that stays in a call, and returns those."""
        tracks = [
            track for track in self._all_tracks() if track.return_slot or track.samples_in_call
        ]
        resample(tracks, _needs_no_sign, self._sample_once_more)
        return tracks

    def _conclude_work(self) -> None:
        seconds, tracks = time.monotonic() - self._window_start, self._all_tracks()
        busy = [t for t in tracks if is_busy(t, seconds) and not t.thread.call]
        resample(busy, _has_shown_its_state, self._sample_once_more)
        within(SOURCE_SECONDS, lambda: conclude_work(tracks, self._tables.node, seconds))

    def _read_polled_requests(self, end: float) -> None:
        """A loop that sleeps between its polls is hardly ever caught in one by chance."""
        end = min(end, time.monotonic() + POLL_CATCH_SECONDS)
        for process in self._processes:
            call = process.threads[0].call if process.threads else None
            is_unread = call and meaning_of(call.name).polls and call.operations is None
            if call and is_unread and time.monotonic() < end:
                with Attempt(f"catch {label_of(process)} in its poll", WorkerError, OSError):
                    samples = self._worker.sample(3, process, [process.pid], call.name)
                    if any(sample.call_name for sample in samples.values()):
                        self._read_calls(process, end)

    def _sample_once_more(self, track: Track) -> None:
        process = next(process for process in self._processes if process.pid == track.pid)
        if process.pid not in self._failed:
            with Attempt(f"sample {label_of(process)} once more", WorkerError, OSError):
                for sample in self._worker.sample(2, process, [track.thread.tid]).values():
                    track.add_sample(sample, self._tables)

    def _sample(
        self,
        process: Process,
        end: float,
        first: bool,
        spared: Container[int] = (),
        catches_syscalls: bool = False,
    ) -> list[int]:
        """Returns the threads that it sampled."""
        tracks = self._tracks[process.pid]
        tids = [tid for tid, track in tracks.items() if track.has_run() and tid not in spared]
        process.state = process.threads[0].state if process.threads else "X"
        if not tids or process.pid in self._failed or process.state in "ZX":
            return []
        if time.monotonic() > end:
            self._fail(process, "stacks not sampled in time", MORE_TIME)
            return []
        pointers = self._stack_pointers.take(tids)
        try:
            samples = self._worker.sample(
                self._seconds(end), process, tids, stack_pointers=pointers
            )
        except (ProcessLookupError, FileNotFoundError):
            log.debug("%s ended while it was sampled", label_of(process))
            return []
        except PermissionError:
            remedy = DENIED_LAUNCHER if process.role == "launcher" else DENIED
            self._fail(process, PTRACE_DENIED, remedy)
            return []
        except WorkerError as error:
            self._fail(process, f"no stacks: {error}", "Attach again; if it recurs, report it.")
            return []
        had_call = any(thread.call for thread in process.threads)
        for tid, sample in samples.items():
            tracks[tid].add_sample(sample, self._tables)
            self._add_gaps(process, sample)
        # A call is read once, and again only where a poller is caught in one.
        polls = any(meaning_of(sample.call_name).polls for sample in samples.values())
        is_first_call = not had_call and any(s.without_registers for s in samples.values())
        is_program = process.library and process.role in ("rank", "other")
        spinning = (
            threads_to_catch(tracks.values(), len(self._processes)) if catches_syscalls else []
        )
        with self._catching_syscalls(process, spinning) if spinning else nullcontext():
            if is_program and (first or polls or is_first_call):
                self._read_calls(process, end)
        return list(samples)

    def _add_gaps(self, process: Process, sample: ThreadSample) -> None:
        for path in sample.without_lines:
            name = os.path.basename(path)
            what = f"no source lines in {name}: its compressed debug info is too large"
            self._tables.gap(what, INFLATE, process)
        if sample.without_registers and not sample.call_name:
            part = "the innermost frames" if sample.stack else "the stack"
            what = f"{part} of a running thread could not be read: {sample.without_registers}"
            self._tables.gap(what, NO_SAMPLES, process)
        elif sample.failure:
            remedy = SANDBOXED if sample.failure == NO_SYSCALL_FILE else DENIED
            self._tables.gap(f"no stack of a thread: {sample.failure}", remedy, process)

    def _read_calls(self, process: Process, end: float) -> None:
        if not HOST.reads_calls and any(thread.call for thread in process.threads):
            what = f"peers, tags and communicators are not read on {HOST.name}"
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

    @contextmanager
    def _catching_syscalls(self, process: Process, tids: list[int]) -> Iterator[None]:
        """Meanwhile finds out what threads that spin in and out of the kernel ask of it."""
        what = f"catch the syscalls of {label_of(process)}"
        with Attempt(what, WorkerError, OSError):
            self._worker.start_catching(CATCH_SECONDS / len(self._processes), tids)
        yield
        with Attempt(what, WorkerError, OSError):
            for tid, syscalls in self._worker.caught_syscalls().items():
                for syscall in syscalls:
                    self._tracks[process.pid][tid].add_syscall(syscall)

    def _find_poll_loop(self, process: Process, find: Callable[[], str | None]) -> str | None:
        """For a main thread that was not caught in any other call, gives it the one it polls."""
        if not process.threads or not process.library or process.pid in self._failed:
            return None
        main = process.threads[0]
        may_poll = not main.call or meaning_of(main.call.name).polls
        if may_poll and main.was_awake:
            with Attempt(f"look for a poll loop in {label_of(process)}", WorkerError, OSError):
                if name := find():
                    main.call = main.call or Call(name)
                    return name
        return None

    def _tell_polling_from_work(self, has_window: bool) -> None:
        """A rank that computes, and tests a request between its chunks, is not waiting for it."""
        tracks = [
            track
            for track in self._all_tracks()
            if track.thread.call and meaning_of(track.thread.call.name).polls
            if track.thread.tid not in self._bare_pollers
        ]
        if has_window:
            resample(tracks, _has_enough_samples, self._sample_once_more)
        for track in tracks:
            is_seldom = 2 * track.samples_in_call < track.stack_samples
            is_in_loop = track.thread.tid in self._in_poll_loops
            if track.works_between_polls() or (is_seldom and not is_in_loop):
                track.thread.call = None

    def _read_interpreter(self, process: Process, end: float) -> object:
        """What the interpreter's reader gave, or the exception that says why it gave nothing."""
        if time.monotonic() > end:
            return TimeoutError("not sampled in time")
        reader = self._interpreters[process.pid]
        return within(self._seconds(end), lambda: reader.read_threads(process.pid))

    def _add_interpreted(self, process: Process, threads: object) -> None:
        if isinstance(threads, Exception):
            log.debug("could not read the interpreter of %s: %s", label_of(process), threads)
            self._interpreters.pop(process.pid).record_failure(process, threads, self._tables)
        else:
            self._interpreters[process.pid].record(process, threads, self._tables)

    def _polled_in_source(self, process: Process) -> str | None:
        reader = self._interpreters.get(process.pid)
        if not reader:
            return None
        found = within(1, lambda: reader.polled_in_loop(process, self._tables.node))
        if isinstance(found, Exception):
            log.debug("could not read the source of %s: %r", label_of(process), found)
            return None
        return found

    def _fail(self, process: Process, what: str, remedy: str) -> None:
        self._failed.add(process.pid)
        for thread in process.threads:
            thread.lost_sight = thread.stack is not None and bool(thread.cpu_ms)
        self._tables.gap(what, remedy, process)

    @staticmethod
    def _seconds(end: float) -> float:
        return max(2, min(PROCESS_SECONDS, end - time.monotonic()))


def _needs_no_sign(track: Track) -> bool:
    call = track.thread.call
    is_judged_otherwise = not call or meaning_of(call.name).polls or track.thread.changes > 0
    return track.shows_waiting or is_judged_otherwise


def _has_shown_its_state(track: Track) -> bool:
    return track.activity.running_samples >= STATE_SAMPLES


def _has_enough_samples(track: Track) -> bool:
    return track.stack_samples - track.samples_yielding >= POLL_SAMPLES
