"""Becoming a command that the user's other processes may trace, although Yama forbids that."""

import ctypes
import os
import signal
from typing import NoReturn

from hangscope.commands import original_environment, start_as_a_shell_would

PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def exec_traceable(command: list[str]) -> NoReturn:
    """The permission outlasts exec, but not fork. Without Yama the call fails, and is needless."""
    arguments = map(ctypes.c_ulong, (PR_SET_PTRACER_ANY, 0, 0, 0))
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, *arguments)
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    start_as_a_shell_would(command, _become)


def _become(command: list[str]) -> NoReturn:
    os.execvpe(command[0], command, original_environment())
