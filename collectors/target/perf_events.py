"""Samples and watchpoints from perf_event_open(2).

The kernel takes them in an interrupt. Nothing becomes pending for the thread, so none of its
syscalls is cut short, and each event ends with our descriptor.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.model.syscalls import UNKNOWN

from ..arch.record import Registers
from ..arch.registry import HOST

PERIOD_NANOSECONDS = 50_000  # of the thread's own CPU time
RING_BYTES, STREAM_BYTES = 64 << 10, 128 << 10

_TYPE_SOFTWARE, _TYPE_BREAKPOINT, _TASK_CLOCK = 1, 5, 1
_ON_WRITE, _ON_EXECUTION = 2, 4
_SAMPLE_REGISTERS, _SAMPLE_STACK, _RECORD_SAMPLE = 1 << 12, 1 << 13, 9
_DISABLED, _NOT_IN_KERNEL, _NOT_IN_HYPERVISOR = 1, 1 << 5, 1 << 6
_CLOSE_ON_EXEC, _REFRESH, _ANY_CPU, _NO_GROUP = 8, 0x2402, -1, -1
_SET_PERIOD = 0x40082404
_HEAD_OFFSET, _TAIL_OFFSET, _ABI_64 = 1024, 1032, 2
_HEADER = struct.Struct("I2xH")

_libc = ctypes.CDLL(None, use_errno=True)


class _Attributes(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("config", ctypes.c_uint64),
        ("sample_period", ctypes.c_uint64),
        ("sample_type", ctypes.c_uint64),
        ("read_format", ctypes.c_uint64),
        ("flags", ctypes.c_uint64),
        ("wakeup_events", ctypes.c_uint32),
        ("bp_type", ctypes.c_uint32),
        ("bp_addr", ctypes.c_uint64),
        ("bp_len", ctypes.c_uint64),
        ("branch_sample_type", ctypes.c_uint64),
        ("sample_regs_user", ctypes.c_uint64),
        ("sample_stack_user", ctypes.c_uint32),
        ("clockid", ctypes.c_int32),
    )


class RefusedError(Exception):
    """The kernel, or a seccomp filter, gives us no perf events."""


class Sample(NamedTuple):
    registers: Registers
    stack: bytes  # from the stack pointer up


class Sampling:
    """A number of samples that the kernel takes of one thread, whenever that thread runs."""

    def __init__(self, event: int, ring: mmap.mmap) -> None:
        self._ring = ring
        self._poller = select.poll()
        self._poller.register(event, select.POLLIN)

    def wait(self, seconds: float) -> list[Sample]:
        """Returns the samples so far, as soon as all have been taken or the time is up."""
        self._poller.poll(1000 * seconds)
        (head,) = struct.unpack_from("Q", self._ring, _HEAD_OFFSET)
        return _samples_in(self._ring[mmap.PAGESIZE : mmap.PAGESIZE + head])


@contextlib.contextmanager
def sampling(
    tid: int, count: int = 1, stack_bytes: int = 0, at: int | None = None
) -> Iterator[Sampling]:
    """Takes samples by the thread's CPU time, or whenever it comes to the instruction `at`.

    Raises RefusedError, or ProcessLookupError for a thread that has ended.
    """
    attributes = _Attributes(
        type=_TYPE_SOFTWARE,
        config=_TASK_CLOCK,
        sample_period=PERIOD_NANOSECONDS,
        sample_type=_SAMPLE_REGISTERS | _SAMPLE_STACK,
        flags=_DISABLED | _NOT_IN_HYPERVISOR,
        wakeup_events=count,
        sample_regs_user=sum(1 << bit for bit in HOST.sampled_registers),
        sample_stack_user=stack_bytes - stack_bytes % 8,
    )
    if at is not None:
        attributes.type, attributes.config, attributes.sample_period = _TYPE_BREAKPOINT, 0, 1
        attributes.bp_type, attributes.bp_addr = _ON_EXECUTION, at
        attributes.bp_len = HOST.breakpoint_bytes
    try:
        event = _open(tid, attributes)
    except RefusedError:
        # At perf_event_paranoid 2 a user gets only the samples that fall in user code.
        attributes.flags |= _NOT_IN_KERNEL
        event = _open(tid, attributes)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, event)
        try:
            ring = cleanup.enter_context(mmap.mmap(event, mmap.PAGESIZE + RING_BYTES))
        except OSError as error:
            raise RefusedError(f"no memory for perf events ({error.strerror})") from None
        fcntl.ioctl(event, _REFRESH, count)
        yield Sampling(event, ring)


class SampleStream:
    """A sample after each `period` of a thread's CPU time, until it is closed.

    Raises RefusedError, or ProcessLookupError for a thread that has ended.
    """

    def __init__(self, tid: int, period: float, stack_bytes: int) -> None:
        attributes = _Attributes(
            type=_TYPE_SOFTWARE,
            config=_TASK_CLOCK,
            sample_period=round(1e9 * period),
            sample_type=_SAMPLE_REGISTERS | _SAMPLE_STACK,
            flags=_NOT_IN_HYPERVISOR,
            sample_regs_user=sum(1 << bit for bit in HOST.sampled_registers),
            sample_stack_user=stack_bytes,
        )
        try:
            self._event = _open(tid, attributes)
        except RefusedError:
            attributes.flags |= _NOT_IN_KERNEL
            self._event = _open(tid, attributes)
        self.sees_kernel = not attributes.flags & _NOT_IN_KERNEL
        try:
            self._ring = mmap.mmap(self._event, mmap.PAGESIZE + STREAM_BYTES)
        except OSError as error:
            os.close(self._event)
            raise RefusedError(f"no memory for perf events ({error.strerror})") from None

    def take(self) -> list[Sample]:
        """Returns the samples since the last call. The kernel drops those that find no room."""
        head, tail = struct.unpack_from("QQ", self._ring, _HEAD_OFFSET)
        start = mmap.PAGESIZE + tail % STREAM_BYTES
        records = self._ring[start : start + head - tail]
        records += self._ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(records)]
        struct.pack_into("Q", self._ring, _TAIL_OFFSET, head)
        return _samples_in(records)

    def set_period(self, period: float) -> None:
        fcntl.ioctl(self._event, _SET_PERIOD, struct.pack("Q", round(1e9 * period)))

    def close(self) -> None:
        self._ring.close()
        os.close(self._event)


def count_write(tid: int, address: int) -> int:
    """Returns a descriptor that counts a thread's next write to a word, in a debug register.

    Raises RefusedError, or ProcessLookupError for a thread that has ended.
    """
    attributes = _Attributes(
        type=_TYPE_BREAKPOINT,
        sample_period=1,
        flags=_DISABLED | _NOT_IN_KERNEL | _NOT_IN_HYPERVISOR,
        bp_type=_ON_WRITE,
        bp_addr=address,
        bp_len=8,
    )
    event = _open(tid, attributes)
    fcntl.ioctl(event, _REFRESH, 1)
    return event


def _open(tid: int, attributes: _Attributes) -> int:
    attributes.size = ctypes.sizeof(attributes)
    number, flags = HOST.syscall_numbers["perf_event_open"], ctypes.c_ulong(_CLOSE_ON_EXEC)
    event: int = _libc.syscall(number, ctypes.byref(attributes), tid, _ANY_CPU, _NO_GROUP, flags)
    if event >= 0:
        return event
    error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if isinstance(error, ProcessLookupError):
        raise error
    raise RefusedError(f"perf_event_open is denied ({error.strerror})")


def _samples_in(records: bytes) -> list[Sample]:
    samples, at = [], 0
    while at < len(records):
        kind, size = _HEADER.unpack_from(records, at)
        if kind == _RECORD_SAMPLE and (sample := _parse(records[at + _HEADER.size : at + size])):
            samples.append(sample)
        at += size
    return samples


def _parse(record: bytes) -> Sample | None:
    """Returns None for a thread that has no 64-bit user registers, as when it is exiting."""
    if struct.unpack_from("Q", record)[0] != _ABI_64:
        return None
    fields = struct.Struct(f"8x{len(HOST.sampled_registers) + 1}Q")
    *values, asked = fields.unpack_from(record)
    copied = struct.unpack_from("Q", record, fields.size + asked)[0] if asked else 0
    known = dict(zip(HOST.sampled_registers.values(), values, strict=True))
    return Sample(dict.fromkeys(HOST.registers, UNKNOWN) | known, record[fields.size :][:copied])
