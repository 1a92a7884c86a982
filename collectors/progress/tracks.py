"""Following the threads of one process through the samples of a window."""

import math
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Call, PolledFile, Process, Syscall, Thread
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.mpi_activity import shows_waiting
from hangscope.model.recording.tables import Tables

from ..worker_results import CallReading, Fingerprint, ReturnSlot, ThreadSample
from .busy_threads import Activity
from .counters import Counters, counters, io_totals, wait_channel
from .wait_loops import Callers, WaitLoops, callers_if_nameless

MAX_OTHER_STACKS = 6
MIN_RUN_SECONDS = 0.0001
IDLE_DEPTH = 3
MAX_WORK_SHARE = 0.4  # of the samples of a thread that only polls
_IDLING = re.compile(r"sleep|sched_yield|clock_gettime|gettimeofday")


class Track:
    """A thread's record, and what is needed to tell how it has changed."""

    def __init__(self, pid: int, thread: Thread, wait_loops: WaitLoops | None = None) -> None:
        self.pid, self.thread = pid, thread
        self._wait_loops = wait_loops or WaitLoops()
        self.baseline: Counters | None = None
        self.latest: Counters | None = None
        self.fingerprint: Fingerprint | None = None
        self.return_slot: ReturnSlot | None = None
        self.activity = Activity()
        self._io_before_window = 0, 0
        self.stack_samples = self.samples_in_call = self.samples_at_work = 0
        self.samples_yielding = 0
        self._has_sign_of_waiting = False  # in the latest sample
        self._had_sign_before_window = False
        # Of each sample in a nameless function, which may yet turn out to be a wait loop.
        self._places: list[Callers | None] = []
        self._places_before_window: list[Callers | None] = []
        self._cpu_at_sample = 0.0
        self._has_run = False

    @property
    def shows_waiting(self) -> bool:
        """In the latest sample."""
        return self._has_sign_of_waiting or self._is_any_in_wait_loop(self._places[-1:])

    def _is_any_in_wait_loop(self, places: list[Callers | None]) -> bool:
        return any(place in self._wait_loops for place in places)

    def has_run(self) -> bool:
        """Takes a light sample. A thread that has not run since the last sample needs no other."""
        previous, self.latest = self.latest, counters(self.pid, self.thread.tid)
        if not self.latest:
            self.thread.state = "X"
            return False
        self.thread.state = self.latest.state
        self.thread.lost_sight |= not self.latest.has_switches
        self.thread.samples += 1
        self.thread.samples_running += self.latest.state == "R"
        self.baseline = self.baseline or self.latest
        self.thread.wakeups = self.latest.sleeps - self.baseline.sleeps
        used = 1000 * (self.latest.cpu_seconds - self.baseline.cpu_seconds)
        self.thread.total_cpu_ms = round(1000 * self.latest.cpu_seconds)
        self.thread.cpu_ms = max(0, math.ceil(used))
        if self.latest != previous or self.latest.state == "R":
            self.thread.wchan = wait_channel(self.pid, self.thread.tid)
            self._has_run = True
        return self._has_run

    def has_used_cpu(self) -> bool:
        """Whether it has run since this was last true."""
        now = counters(self.pid, self.thread.tid)
        if now is None or now.cpu_seconds - self._cpu_at_sample < MIN_RUN_SECONDS:
            return False
        self._cpu_at_sample = now.cpu_seconds
        return True

    def is_at_rest(self) -> bool:
        """Whether it has ended, or has not woken since the last light sample."""
        now = counters(self.pid, self.thread.tid)
        return now is None or (now == self.latest and now.state != "R")

    def works_between_polls(self) -> bool:
        """On a crowded node a thread is mostly found where it gave up the CPU, however little of
        its time it spends there. So only the other samples count."""
        unbiased = self.stack_samples - self.samples_yielding
        return self.samples_at_work > max(1, MAX_WORK_SHARE * unbiased)

    def conclude_waiting(self) -> None:
        """One sleep that outlasts the window is no nap of a progress loop."""
        syscall = self.thread.syscall
        is_one_sleep = syscall and syscall.timed and not syscall.fds and not self.thread.was_awake
        waited_before = self._had_sign_before_window or self._is_any_in_wait_loop(
            self._places_before_window
        )
        self.thread.seen_waiting = waited_before and self.shows_waiting and not is_one_sleep

    def start_window(self) -> None:
        self._had_sign_before_window = self._has_sign_of_waiting
        self._places_before_window = list(self._places)
        self.baseline = counters(self.pid, self.thread.tid)
        self._io_before_window = io_totals(self.pid, self.thread.tid)

    def io_in_window(self) -> tuple[int, int]:
        """Returns the bytes that it has read and written, and the number of calls."""
        if not self.thread.cpu_ms:
            return 0, 0
        moved, calls = io_totals(self.pid, self.thread.tid)
        return moved - self._io_before_window[0], calls - self._io_before_window[1]

    def add_syscall(self, syscall: Syscall) -> None:
        """The one that it sleeps in comes first, then one that names a descriptor."""
        thread = self.thread
        earlier = [thread.syscall, *thread.other_syscalls] if thread.syscall else []
        seen = [syscall, *earlier]
        if syscall.spinning:
            seen.sort(key=lambda found: not found.fds)
        thread.syscall, *rest = seen
        others = {found.name: found for found in rest if found.name != thread.syscall.name}
        thread.other_syscalls = tuple(others.values())[:MAX_OTHER_STACKS]

    def add_sample(self, sample: ThreadSample, tables: Tables) -> None:
        """Records a stack, and counts a change if the code that made the call has moved."""
        thread = self.thread
        self._has_run = False
        if sample.syscall:
            self.add_syscall(sample.syscall)
        elif sample.stack and thread.syscall:
            thread.syscall = replace(thread.syscall, spinning=True)
        if not sample.stack:
            return
        if self.fingerprint and sample.fingerprint:
            thread.changes += sample.fingerprint.differs_from(self.fingerprint)
        self.fingerprint, self.return_slot = sample.fingerprint, sample.return_slot
        self._count(sample)
        self.activity.add(sample)
        thread.only_reports |= sample.only_reports
        if sample.polled_path:
            thread.polled_file = PolledFile(sample.polled_path)
        elif sample.syscall and not sample.syscall.spinning and thread.python_stack is None:
            thread.polled_file = None  # it now sleeps somewhere else
        seen = tables.index(tables.node.stacks, sample.stack)
        others = {*thread.other_stacks, seen}
        if thread.stack is not None:
            others.add(thread.stack)
        # A rank that polls is seldom caught inside MPI, so keep the sample in which it was. A call
        # that needs no other rank says less than any other.
        call_name = sample.call_name
        if thread.call and _is_local(call_name) and not _is_local(thread.call.name):
            call_name = None
        if call_name or not thread.call:
            thread.stack = seen
        thread.other_stacks = tuple(sorted(others - {thread.stack}))[:MAX_OTHER_STACKS]
        if call_name and (not thread.call or thread.call.name != call_name):
            thread.call = Call(call_name)

    def _count(self, sample: ThreadSample) -> None:
        self.stack_samples += 1
        self.samples_yielding += any("sched_yield" in (f.function or "") for f in sample.stack[:1])
        self.samples_in_call += bool(sample.call_name)
        is_idling = any(_IDLING.search(frame.function or "") for frame in sample.stack[:IDLE_DEPTH])
        self.samples_at_work += not (sample.call_name or sample.syscall or is_idling)
        # A thread that has called a GPU has nothing to do there but wait.
        on_device = is_device_call(sample.call_name)
        self._has_sign_of_waiting = on_device or (
            shows_waiting(sample.stack, sample.syscall) and not sample.sleeps_in_callback
        )
        self._places.append(callers_if_nameless(sample.stack))
        if self._has_sign_of_waiting:
            self._wait_loops.learn(sample.stack)

    def add_reading(self, reading: CallReading, process: Process, tables: Tables) -> None:
        """Records a call's arguments, with its communicators moved to the node's table."""
        node = tables.node
        indices = {
            "communicator": [tables.index(node.communicators, c) for c in reading.communicators],
            "stack": [tables.index(node.stacks, stack) for stack in reading.stacks],
        }
        if reading.call:
            self.thread.call = _reindexed(reading.call, indices)
        if reading.mpi_state:
            state = _reindexed(reading.mpi_state, indices)
            process.mpi_state = tables.index(tables.node.mpi_states, state)
        process.holds_window_lock = reading.holds_window_lock
        process.library_size = reading.world_size or process.library_size
        if reading.thread_multiple is not None:
            process.thread_multiple = reading.thread_multiple


def _is_local(call_name: str | None) -> bool:
    return meaning_of(call_name).kind == "local"


def _reindexed(value: Any, tables: dict[str, list[int]]) -> Any:
    """A copy in which each field that is named in `tables` holds the entry that it indexed."""
    if isinstance(value, tuple):
        return tuple(_reindexed(item, tables) for item in value)
    if not isinstance(value, Struct):
        return value
    fields = {name: _reindexed(field, tables) for name, field in asdict(value).items()}
    for name, table in tables.items():
        if fields.get(name) is not None:
            fields[name] = table[fields[name]]
    return type(value)(**fields)
