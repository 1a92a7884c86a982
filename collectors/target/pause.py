"""The only code that stops a thread: copy its registers and the top of its stack, and let go.

PTRACE_SEIZE and PTRACE_INTERRUPT send no signal. If we die at any point the kernel lets the thread
run on, and a thread that was stopped already stays stopped.
"""

import ctypes
import errno
import os
import threading
import time

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscall_names import (
    CHILD_WAITS,
    EPOLLS,
    POLLS,
    READS,
    SLEEPS,
    WRITES,
    syscall_name,
)
from hangscope.model.syscalls import UNKNOWN, Read

from ..arch.record import Registers
from ..arch.registry import HOST
from ..words import to_unsigned
from .interface import Snapshot

POKEUSER, DETACH, GETREGSET, SEIZE, INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207
NT_PRSTATUS, EVENT_STOP, WALL, ERESTARTNOHAND = 1, 128, 0x40000000, 514
STACK_BYTES, RED_ZONE = 32 << 10, 128
STOP_SECONDS = 3
# From signal(7), "Interruption of system calls and library functions by stop signals".
FAIL_WHEN_STOPPED = {*EPOLLS, *READS, *WRITES, "accept", "accept4", "connect", "io_getevents"}
FAIL_WHEN_STOPPED |= {"io_uring_enter", "rt_sigtimedwait", "semop", "semtimedop"}
# A stop interrupts these too, but the kernel restarts them and the program cannot tell.
RESTARTED = {*SLEEPS, *POLLS, *CHILD_WAITS, "futex", "pause", "restart_syscall", "rt_sigsuspend"}


_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long


def peek(syscall: RawSyscall, read: Read) -> Snapshot:
    """What can be known of a sleeping thread without stopping it."""
    registers = dict.fromkeys(HOST.registers, UNKNOWN) | {HOST.pc: syscall.pc, HOST.sp: syscall.sp}
    start = syscall.sp - RED_ZONE
    return Snapshot(registers, start, read(start, STACK_BYTES), syscall, asleep=True)


def pause(tid: int, read: Read) -> Snapshot:
    """Stops a thread for a moment. Raises OSError if it cannot be traced, or does not stop."""
    outcome: list[Snapshot | OSError] = []

    def trace() -> None:
        try:
            outcome.append(_copy_while_stopped(tid, read))
        except OSError as error:
            outcome.append(error)

    # A tracee that never stops cannot be detached. The end of its tracer's thread releases it.
    tracer = threading.Thread(target=trace)
    tracer.start()
    tracer.join()
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


def _copy_while_stopped(tid: int, read: Read) -> Snapshot:
    buffer = ctypes.create_string_buffer(8 * len(HOST.registers))
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    _ptrace(SEIZE, tid)
    _ptrace(INTERRUPT, tid)
    status = _await_stop(tid)
    try:
        _ptrace(GETREGSET, tid, NT_PRSTATUS, ctypes.addressof(vector))
        registers = dict(zip(HOST.registers, memoryview(buffer.raw).cast("Q"), strict=True))
        _undo_interruption(tid, registers)
        start = registers[HOST.sp] - RED_ZONE
        stack = read(start, STACK_BYTES)
    finally:
        # Any other stop than ours is a signal on its way, which must be handed on.
        _ptrace(DETACH, tid, 0, 0 if status >> 8 == EVENT_STOP else status & 0xFF)
    return Snapshot(registers, start, stack, HOST.syscall_in(registers, read))


def _await_stop(tid: int) -> int:
    # WNOWAIT leaves an intercepted signal with the thread, so it arrives even if we are killed.
    options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | WALL
    end = time.monotonic() + STOP_SECONDS
    while not (stop := os.waitid(os.P_PID, tid, options)):
        if time.monotonic() > end:
            raise TimeoutError("the thread did not stop")
        time.sleep(0.00005)
    if stop.si_code != os.CLD_TRAPPED:
        raise ProcessLookupError("the thread ended")
    return stop.si_status


def _undo_interruption(tid: int, registers: Registers) -> None:
    """A running thread can enter epoll_wait or its like just as we stop it, and those calls fail
    with EINTR where others restart. Mark it as one that restarts, unless a handler is to run."""
    restart = HOST.syscall_restart
    if not restart or registers[restart.result] != to_unsigned(-errno.EINTR):
        return
    if syscall_name(HOST.name, registers[restart.number]) in FAIL_WHEN_STOPPED:
        offset = 8 * HOST.registers.index(restart.result)
        _ptrace(POKEUSER, tid, offset, to_unsigned(-ERESTARTNOHAND))


def _ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, tid, address, data) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
