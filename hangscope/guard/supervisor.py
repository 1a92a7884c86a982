"""The parent of a guarded command. It only passes on signals and the exit status.

All that could fail runs in a second child, the guard. Whatever happens to that one, the command
runs on and its status is returned.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

from hangscope.commands import original_environment, start_as_a_shell_would
from hangscope.guard.settings import ENDED_STATUS
from hangscope.model.wire import OWN_PROCESS

GUARD_SECONDS = 180  # to finish a report, once the command has ended
_NOT_PASSED_ON = ("KILL", "STOP", "CHLD", "TTIN", "TTOU")
_PASSED_ON = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_PASSED_ON}
# A scheduler sends these to every process of a job, and the guard's work begins just then.
_OUTLIVED = ("TERM", "INT", "HUP", "USR1", "USR2", "XCPU")

# Takes the command's pid, and a descriptor that will give its status. True if it ended the job.
Guard = Callable[[int, int], bool]


def supervise(command: list[str], variables: Mapping[str, str], guard: Guard) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    added = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}

    def start(words: list[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            env=original_environment() | added,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )

    job = start_as_a_shell_would(command, start)
    started = _start_guard(guard, job.pid)
    status = _await_job(job.pid)
    if started and _await_guard(*started, status) == ENDED_STATUS:
        status = ENDED_STATUS
    _exit_with(status)


def _start_guard(guard: Guard, job: int) -> tuple[int, int] | None:
    try:
        news, telling = os.pipe()
        pid = os.fork()
    except OSError as error:
        _warn(f"the job runs unguarded: {error.strerror}")
        return None
    if pid:
        os.close(news)
        return pid, telling
    status = 1
    try:
        os.close(telling)
        _stand_aside()
        status = ENDED_STATUS if guard(job, news) else 0
    except BaseException as error:
        _warn(f"the job runs on unguarded: {error!r}")
    finally:
        os._exit(status)


def _stand_aside() -> None:
    """Leaves the terminal, stdin and stdout to the job."""
    os.setsid()
    os.environ[OWN_PROCESS] = "1"
    for name in _OUTLIVED:
        # Unlike SIG_IGN, a handler is not handed down to ssh and srun.
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with open(os.devnull, "r+b") as nothing:
        for fd in (0, 1):
            if os.get_inheritable(fd):  # else it was closed, and is now our own pipe
                os.dup2(nothing.fileno(), fd)


def _await_job(job: int) -> int:
    while True:
        ended, status = os.waitpid(job, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        received = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD and _was_for_us_alone(received, job):
            with contextlib.suppress(OSError):
                os.kill(job, received.si_signo)
        if received.si_signo == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGSTOP)


def _was_for_us_alone(received: signal.struct_siginfo, job: int) -> bool:
    """The terminal signals the job itself, and srun takes a second Ctrl-C as an order to abort."""
    if received.si_code > 0:  # from the kernel
        return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
    return received.si_pid not in (job, os.getpid())


def _await_guard(pid: int, telling: int, status: int) -> int | None:
    with contextlib.suppress(OSError):
        os.write(telling, str(status).encode())
    end = time.monotonic() + GUARD_SECONDS
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        left = max(0, end - time.monotonic())
        received = signal.sigtimedwait({signal.SIGCHLD, signal.SIGINT}, left)
        if not received or received.si_signo == signal.SIGINT:
            os.kill(pid, signal.SIGKILL)
            return None
    return os.waitstatus_to_exitcode(ended[1])


def _exit_with(status: int) -> NoReturn:
    """A command that a signal ended ends us by the same signal, which a shell can tell."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"hangscope: {text}\n".encode(sys.getfilesystemencoding(), "replace"))
