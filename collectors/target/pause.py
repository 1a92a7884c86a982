"""The only code that stops a thread: copy its registers and the top of its stack, and let go.

PTRACE_SEIZE and PTRACE_INTERRUPT send no signal. If we die at any point the kernel lets the thread
run on, and a thread that was stopped already stays stopped.
"""

import ctypes
import errno
import os
import platform
import threading
import time
from typing import NamedTuple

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

POKEUSER, DETACH, GETREGSET, SEIZE, INTERRUPT = 6, 17, 0x4204, 0x4206, 0x4207
NT_PRSTATUS, EVENT_STOP, WALL, ERESTARTNOHAND = 1, 128, 0x40000000, 514
STACK_BYTES, RED_ZONE = 32 << 10, 128
STOP_SECONDS = 3
WORD = (1 << 64) - 1
# From signal(7), "Interruption of system calls and library functions by stop signals".
FAIL_WHEN_STOPPED = {*EPOLLS, *READS, *WRITES, "accept", "accept4", "connect", "io_getevents"}
FAIL_WHEN_STOPPED |= {"io_uring_enter", "rt_sigtimedwait", "semop", "semtimedop"}
# A stop interrupts these too, but the kernel restarts them and the program cannot tell.
RESTARTED = {*SLEEPS, *POLLS, *CHILD_WAITS, "futex", "pause", "restart_syscall", "rt_sigsuspend"}

ARCHITECTURE = platform.machine()
if ARCHITECTURE == "x86_64":
    REGISTERS = [
        "r15",
        "r14",
        "r13",
        "r12",
        "rbp",
        "rbx",
        "r11",
        "r10",
        "r9",
        "r8",
        "rax",
        "rcx",
        "rdx",
        "rsi",
        "rdi",
        "orig_rax",
        "rip",
        "cs",
        "eflags",
        "rsp",
        "ss",
        "fs_base",
        "gs_base",
        "ds",
        "es",
        "fs",
        "gs",
    ]
    PC, SP, FP = "rip", "rsp", "rbp"
else:
    REGISTERS = [*(f"x{number}" for number in range(31)), "sp", "pc", "pstate"]
    PC, SP, FP = "pc", "sp", "x29"
SVC = b"\x01\x00\x00\xd4"

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_libc.ptrace.restype = ctypes.c_long


class Snapshot(NamedTuple):
    registers: dict[str, int]
    stack_start: int
    stack: bytes
    syscall: RawSyscall | None

    def copied(self, address: int, size: int) -> bytes:
        """Empty for what lies outside the copy."""
        at = address - self.stack_start
        return self.stack[at : at + size] if 0 <= at <= len(self.stack) - size else b""


def peek(syscall: RawSyscall, read: Read) -> Snapshot:
    """What can be known of a sleeping thread without stopping it."""
    registers = dict.fromkeys(REGISTERS, UNKNOWN) | {PC: syscall.pc, SP: syscall.sp}
    start = syscall.sp - RED_ZONE
    return Snapshot(registers, start, read(start, STACK_BYTES), syscall)


def pause(tid: int, read: Read) -> Snapshot:
    """Raises OSError if the thread cannot be traced, or does not stop."""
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
    buffer = ctypes.create_string_buffer(8 * len(REGISTERS))
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    _ptrace(SEIZE, tid)
    _ptrace(INTERRUPT, tid)
    status = _await_stop(tid)
    try:
        _ptrace(GETREGSET, tid, NT_PRSTATUS, ctypes.addressof(vector))
        registers = dict(zip(REGISTERS, memoryview(buffer.raw).cast("Q"), strict=True))
        _undo_interruption(tid, registers)
        start = registers[SP] - RED_ZONE
        stack = read(start, STACK_BYTES)
    finally:
        # Any other stop than ours is a signal on its way, which must be handed on.
        _ptrace(DETACH, tid, 0, 0 if status >> 8 == EVENT_STOP else status & 0xFF)
    return Snapshot(registers, start, stack, _syscall_in(registers, read))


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


def _undo_interruption(tid: int, registers: dict[str, int]) -> None:
    """A running thread can enter epoll_wait or its like just as we stop it, and those calls fail
    with EINTR where others restart. Mark it as one that restarts, unless a handler is to run."""
    interrupted = registers.get("rax") == -errno.EINTR & WORD
    if interrupted and syscall_name(ARCHITECTURE, registers["orig_rax"]) in FAIL_WHEN_STOPPED:
        _ptrace(POKEUSER, tid, 8 * REGISTERS.index("rax"), -ERESTARTNOHAND & WORD)


def _syscall_in(registers: dict[str, int], read: Read) -> RawSyscall | None:
    """The syscall that the thread was leaving when it stopped."""
    if ARCHITECTURE == "x86_64":
        if registers["orig_rax"] > 0xFFFF:
            return None
        number = registers["orig_rax"]
        arguments = tuple(registers[name] for name in ("rdi", "rsi", "rdx", "r10", "r8", "r9"))
    elif read(registers[PC] - 4, 4) == SVC:
        # The result has replaced the first argument.
        number, arguments = registers["x8"], (UNKNOWN, *(registers[f"x{n}"] for n in range(1, 6)))
    else:
        return None
    return RawSyscall(number, arguments, registers[SP], registers[PC])


def _ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, tid, address, data) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
