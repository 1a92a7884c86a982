"""What could end a wait from outside it: signal handlers, timers and socket timeouts."""

import contextlib
import ctypes
import os
import socket
import struct
from collections.abc import Iterator

from msgspec.structs import replace

from hangscope.model.capture import Process
from hangscope.model.proctext import parse_fields
from hangscope.model.syscall_names import READS, WRITES
from hangscope.model.verbose import Attempt

from ..target import procfs
from ..target.descriptors import copy_descriptor

_TCP_INFO = struct.Struct("=16xI100xQ64xI")  # tcpi_snd_mss, tcpi_bytes_acked and tcpi_delivered
TIMEVAL_BYTES = 16

_libc = ctypes.CDLL(None, use_errno=True)


def add_ways_out(process: Process) -> None:
    """An alarm or an interval timer shows only by its handler."""
    status = parse_fields(procfs.read(f"/proc/{process.pid}/status"))
    if "SigCgt" in status:
        process.caught_signals = int(status["SigCgt"], 16)
        process.timers = procfs.read(f"/proc/{process.pid}/timers").count("ID:")
    blocked_on = {
        fd
        for thread in process.threads
        if (syscall := thread.syscall) and syscall.name in READS | WRITES and not thread.call
        for fd in syscall.fds
    }
    for file in process.files:
        if file.tcp and file.fd in blocked_on:
            with Attempt(f"read the timeouts of fd {file.fd} of pid {process.pid}", OSError):
                file.tcp = replace(file.tcp, has_timeout=has_timeout(process.pid, file.fd))
        if file.tcp and file.tcp.unsent and file.tcp.retransmits:
            what = f"read what fd {file.fd} of pid {process.pid} has delivered"
            with Attempt(what, OSError, struct.error):
                is_small = _only_small_passed(process.pid, file.fd)
                file.tcp = replace(file.tcp, only_small_passed=is_small)


def _only_small_passed(pid: int, fd: int) -> bool:
    """Say whether the segments acknowledged so far were, on average, under half the full size."""
    with borrowed_socket(pid, fd) as borrowed:
        info = socket_option(borrowed, socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    full_size, acknowledged, segments = _TCP_INFO.unpack(info)
    return bool(2 * acknowledged < full_size * segments)


def has_timeout(pid: int, fd: int) -> bool:
    options = (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO)
    with borrowed_socket(pid, fd) as borrowed:
        values = (socket_option(borrowed, socket.SOL_SOCKET, o, TIMEVAL_BYTES) for o in options)
        return any(b"".join(values))


@contextlib.contextmanager
def borrowed_socket(pid: int, fd: int) -> Iterator[int]:
    """A copy of a process's descriptor, for what only the socket itself tells."""
    borrowed = copy_descriptor(pid, fd)
    try:
        yield borrowed
    finally:
        os.close(borrowed)


def socket_option(fd: int, level: int, option: int, size: int) -> bytes:
    """Through libc: a socket object may change the blocking mode, which the job shares."""
    value, length = ctypes.create_string_buffer(size), ctypes.c_uint(size)
    if _libc.getsockopt(fd, level, option, value, ctypes.byref(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return value.raw[: length.value]
