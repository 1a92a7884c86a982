"""Copies of a live thread's registers and stack, made without stopping it."""

import contextlib
import errno
import os
import time

from hangscope.model.proctext import RawSyscall, parse_stat, parse_syscall
from hangscope.model.syscalls import UNKNOWN
from hangscope.model.wire import NO_SYSCALL_FILE

from ..arch.registry import HOST
from . import procfs
from .interface import RED_ZONE, STACK_BYTES, Snapshot
from .memory import LiveMemory, is_device
from .perf_events import Sample, sampling

SLEEPER_ATTEMPTS = 30
WAIT_SECONDS, CHECK_SECONDS = 3, 0.002  # for a thread to get a CPU
TURN_SECONDS = 0.05
BURST_SAMPLES, BURST_SECONDS = 150, 0.25
KERNEL_SECONDS = 0.05  # of CPU time with no sample, after which it is taken to stay in the kernel

_last_stack_pointers: dict[int, int] = {}  # by thread


class StaysInKernelError(Exception):
    """A running thread gave no sample, since only its own code may be sampled."""


class LiveThread:
    def __init__(self, pid: int, tid: int, memory: LiveMemory) -> None:
        self.tid, self.memory = tid, memory
        self.folder = f"/proc/{pid}/task/{tid}"

    def state(self) -> str:
        """Returns the kernel's letter for the thread, or nothing if it is gone."""
        stat = parse_stat(procfs.read(f"{self.folder}/stat"))
        return stat.state if stat else ""

    def asleep_in(self) -> RawSyscall | None:
        """Returns None for a thread that is running. Raises OSError."""
        try:
            with open(f"{self.folder}/syscall") as file:
                return parse_syscall(file.read())
        except FileNotFoundError:
            if self.state() in ("", "Z", "X"):
                raise ProcessLookupError("the thread ended") from None
            raise OSError(errno.ENOSYS, NO_SYSCALL_FILE) from None

    def cpu_seconds(self) -> float:
        nanoseconds = procfs.read(f"{self.folder}/schedstat").partition(" ")[0]
        if nanoseconds.strip("0"):
            return int(nanoseconds) / 1e9
        stat = parse_stat(procfs.read(f"{self.folder}/stat"))
        return (stat.user_ticks + stat.system_ticks) / os.sysconf("SC_CLK_TCK") if stat else 0

    def last_cpu(self) -> int | None:
        stat = parse_stat(procfs.read(f"{self.folder}/stat"))
        return stat.last_cpu if stat else None

    def let_run(self) -> None:
        """Waits briefly, until the thread has had a CPU or has gone to sleep."""
        used, end = self.cpu_seconds(), time.monotonic() + TURN_SECONDS
        time.sleep(0.0002)
        while self.cpu_seconds() == used and self.state() == "R" and time.monotonic() < end:
            time.sleep(0.001)

    def snapshot(self) -> Snapshot:
        """Raises OSError, and for a running thread also RefusedError or StaysInKernelError."""
        end = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < end:
            if snapshot := self._snapshot_asleep() or self._snapshot_running(end):
                return snapshot._replace(taken=time.monotonic())
        raise TimeoutError(f"it got no CPU in {WAIT_SECONDS} s")

    def _snapshot_asleep(self) -> Snapshot | None:
        for _ in range(SLEEPER_ATTEMPTS):
            before = procfs.read(f"{self.folder}/schedstat")
            if not (syscall := self.asleep_in()):
                return None
            known = {HOST.pc: syscall.pc, HOST.sp: syscall.sp}
            registers = dict.fromkeys(HOST.registers, UNKNOWN) | known
            start, stack = self.memory.read_around(syscall.sp, RED_ZONE, STACK_BYTES)
            snapshot = Snapshot(registers, start, stack, syscall, asleep=True)
            # A thread that wakes while its stack is copied writes over it.
            if procfs.read(f"{self.folder}/schedstat") == before:
                break
        return snapshot

    def _snapshot_running(self, end: float) -> Snapshot | None:
        """Returns None if the thread falls asleep first, or was not where it was expected."""
        expected = _last_stack_pointers.get(self.tid)
        if not (sample := self._sample(self._room_above(expected) if expected else 0, end)):
            return None
        pointer = _last_stack_pointers[self.tid] = sample.registers[HOST.sp]
        if not expected or self.memory.mapping_at(pointer) != self.memory.mapping_at(expected):
            return None
        return self._snapshot_of(sample)

    def snapshot_on_entry(self, function: int, seconds: float) -> Snapshot | None:
        """Waits for a thread that naps to call a function. Raises RefusedError or OSError."""
        asleep = self.asleep_in()
        pointer = asleep.sp if asleep else _last_stack_pointers.get(self.tid, 0)
        with sampling(self.tid, stack_bytes=self._room_above(pointer), at=function) as samples:
            return next(map(self._snapshot_of, samples.wait(seconds)), None)

    def _snapshot_of(self, sample: Sample) -> Snapshot:
        pointer = sample.registers[HOST.sp]
        mapping = self.memory.mapping_at(pointer)
        stack = sample.stack[: mapping.end - pointer] if mapping else b""
        stack = stack or self.memory.read_around(pointer, 0, STACK_BYTES)[1]
        syscall = HOST.syscall_in(sample.registers, self.memory.read)
        return Snapshot(sample.registers, pointer, stack, syscall)

    def _room_above(self, pointer: int) -> int:
        """Returns how much of a stack the kernel may copy, which it does without any bounds.

        The stack pointer moves until the sample is taken, so with a device in reach it gets none.
        """
        mapping = self.memory.mapping_at(pointer)
        if not mapping:
            return 0
        above = self.memory.mappings_between(mapping.end, mapping.end + STACK_BYTES)
        return 0 if any(map(is_device, above)) else min(STACK_BYTES, mapping.end - pointer)

    def _sample(self, stack_bytes: int, end: float) -> Sample | None:
        with sampling(self.tid, stack_bytes=stack_bytes) as samples:
            used = self.cpu_seconds()
            while not (taken := samples.wait(CHECK_SECONDS)):
                if self.asleep_in() or time.monotonic() > end:
                    return None
                if self.cpu_seconds() - used > KERNEL_SECONDS:
                    raise StaysInKernelError("it stays in the kernel")
        return taken[0]

    def share_of_new_states(self) -> float | None:
        """Returns the share of a burst's later samples in which a register has a new value.

        Returns None if the thread did not run for long enough. Raises RefusedError or OSError.
        """
        with sampling(self.tid, BURST_SAMPLES) as samples:
            taken = samples.wait(BURST_SECONDS)
        if len(taken) < BURST_SAMPLES // 2:
            return None
        states = [{v for name, v in s.registers.items() if name != HOST.pc} for s in taken]
        later = len(states) * 2 // 3
        known = set().union(*states[:later])
        with_news = 0
        for state in states[later:]:
            with_news += not state <= known
            known |= state
        return with_news / len(states[later:])

    def syscalls_of(self, samples: list[Sample]) -> list[RawSyscall]:
        """Returns the syscalls at which samples found the running thread."""
        found = (HOST.syscall_in(sample.registers, self.memory.read) for sample in samples)
        return list(dict.fromkeys(filter(None, found)))


def stack_pointer_of(tid: int) -> int | None:
    """Returns None unless the thread soon runs. Raises RefusedError."""
    with contextlib.suppress(ProcessLookupError), sampling(tid) as samples:
        return next((sample.registers[HOST.sp] for sample in samples.wait(TURN_SECONDS)), None)
    return None


def expect_stack_pointers(pointers: dict[int, int]) -> None:
    """Spares these threads' next snapshots the sample that would find their stacks."""
    _last_stack_pointers.update(pointers)
