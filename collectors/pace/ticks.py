"""Raw samples of a rank's main thread through the window. They are unwound only afterwards, and
only if the job moved, so taking them costs the node very little."""

import contextlib
import time
from collections import deque
from typing import NamedTuple

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscalls import UNKNOWN
from hangscope.model.verbose import log

from ..arch.registry import HOST
from ..target.interface import RED_ZONE, Snapshot
from ..target.live import LiveProcess
from ..target.memory import is_device
from ..target.perf_events import RefusedError, Sample, SampleStream
from ..words import WORD_BYTES
from .contention import Schedule, schedule_of, stack_start_of

COPIED_BYTES = 16 << 10  # of a stack
# Of the time between ticks. An odd share keeps samples out of step with a job's own period.
PERIOD_SHARE = 0.731
# A thread that gets little CPU time is sampled more often, so that it gives a sample in most ticks.
MIN_PERIOD, PERIOD_STEP, EMPTY_TICKS, MANY_SAMPLES, FULL_RING = 0.0001, 3, 3, 3, 7


class Tick(NamedTuple):
    time: float
    schedule: Schedule
    is_asleep: bool
    # Those of a running thread since the tick before, and then that of a sleeping one.
    snapshots: list[Snapshot]
    weight: float  # the CPU time for which each sample of the running thread stands


class TickRecorder:
    """Keeps the ticks of the last `window` seconds. Its methods raise OSError."""

    def __init__(self, pid: int, window: float, interval: float) -> None:
        self.pid, self._window = pid, window
        self._longest_period = PERIOD_SHARE * interval
        self._period, self._empty_ticks = self._longest_period / PERIOD_STEP**2, 0
        self.ticks: deque[Tick] = deque()
        self._process = LiveProcess(pid)
        self._thread = self._process.thread(pid)
        self._stack = self._process.stack_mapping(pid)
        self._thread.memory.keep_only_stacks()  # a node has a recorder for each of its ranks
        self._stack_start = stack_start_of(pid)
        self._stream: SampleStream | None = None
        self._copies_stacks = False
        self._open_stream(stack_bytes=0)
        self.is_rough = self._stream is None
        self.sees_kernel = bool(self._stream and self._stream.sees_kernel)

    def tick(self) -> None:
        now, schedule = time.monotonic(), schedule_of(self.pid, self.pid)
        snapshots, weight = self._running_snapshots(), self._period
        if len(snapshots) >= FULL_RING and self.ticks:  # so the kernel has dropped some
            weight = max(weight, schedule.since(self.ticks[-1].schedule).cpu / len(snapshots))
        self._adapt_period(len(snapshots))
        syscall = self._thread.asleep_in()
        if syscall:
            snapshots += self._sleeping_snapshots(syscall)
        elif self.is_rough:
            start = self._stack_start - COPIED_BYTES
            stack = self._process.read(start, COPIED_BYTES)
            snapshots.append(Snapshot({}, start, stack, None))
        self.ticks.append(Tick(now, schedule, syscall is not None, snapshots, weight))
        while self.ticks[0].time < now - self._window:
            self.ticks.popleft()

    def close(self) -> None:
        self._close_stream()
        self._process.close()

    def _adapt_period(self, samples: int) -> None:
        period, self._empty_ticks = self._period, 0 if samples else self._empty_ticks + 1
        if samples >= MANY_SAMPLES:
            period = min(self._longest_period, period * samples / 2)
        elif self._empty_ticks >= EMPTY_TICKS:
            period, self._empty_ticks = max(MIN_PERIOD, period / PERIOD_STEP), 0
        if self._stream and period != self._period:
            self._period = period
            self._stream.set_period(period)

    def _sleeping_snapshots(self, syscall: RawSyscall) -> list[Snapshot]:
        """Returns nothing if the thread woke while its stack was copied."""
        start, stack = self._thread.memory.read_around(syscall.sp, RED_ZONE, COPIED_BYTES)
        if self._thread.asleep_in() != syscall:
            return []
        self._note_stack_pointer(syscall.sp)
        known = {HOST.pc: syscall.pc, HOST.sp: syscall.sp}
        registers = dict.fromkeys(HOST.registers, UNKNOWN) | known
        return [Snapshot(registers, start, stack, syscall, asleep=True)]

    def _running_snapshots(self) -> list[Snapshot]:
        samples = self._stream.take() if self._stream else []
        snapshots = [self._snapshot_of(sample) for sample in samples if sample.stack]
        for sample in samples:
            self._note_stack_pointer(sample.registers[HOST.sp])
        return snapshots

    def _snapshot_of(self, sample: Sample) -> Snapshot:
        pointer = sample.registers[HOST.sp]
        end = self._stack.end if self._stack else pointer
        if pointer < self._stack_start < end:  # above it lie only the arguments and environment
            end = self._stack_start + 2 * WORD_BYTES
        return Snapshot(sample.registers, pointer, sample.stack[: end - pointer], None)

    def _note_stack_pointer(self, pointer: int) -> None:
        """The kernel copies a stack without bounds, so it may do so only on the main stack, and
        only if no device lies beyond that."""
        if not self._stream or not self._stack:
            return
        if not self._stack.start <= pointer < self._stack.end:
            if self._thread.memory.mapping_at(pointer):  # or else the stack has only grown
                self._close_stream()
        elif not self._copies_stacks:
            self._copies_stacks = True
            beyond = self._thread.memory.mapping_at(self._stack.end)
            self._close_stream()
            if not (beyond and is_device(beyond)):
                self._open_stream(COPIED_BYTES)

    def _open_stream(self, stack_bytes: int) -> None:
        try:
            self._stream = SampleStream(self.pid, self._period, stack_bytes)
        except RefusedError as error:
            log.debug("the profile of pid %d has no perf events: %s", self.pid, error)

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            with contextlib.suppress(OSError):
                stream.close()
