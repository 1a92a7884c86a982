"""Handing a command the process state that we were given, and not the one that Python made."""

import errno
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hangscope.errors import HangscopeError

NOT_EXECUTABLE_STATUS, NOT_FOUND_STATUS = 126, 127
Started = TypeVar("Started")


def original_environment() -> dict[bytes, bytes]:
    """Return the environment that we were started with, before Python added LC_CTYPE to it."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    settings = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in settings if name and equals}


def start_as_a_shell_would(command: list[str], start: Callable[[list[str]], Started]) -> Started:
    """Start a command by calling `start`, with a shell's conventions.

    A text file with no #! line is a shell script. Errors carry a shell's exit status."""
    try:
        try:
            return start(command)
        except OSError as error:
            script = shutil.which(command[0]) if error.errno == errno.ENOEXEC else None
            if not script or not _is_text(script):
                raise
            return start([shutil.which("bash") or "/bin/sh", "--", script, *command[1:]])
    except (OSError, ValueError) as error:
        raise _unstartable(command[0], error) from None


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(256)


def _unstartable(program: str, error: OSError | ValueError) -> HangscopeError:
    is_missing = not program or isinstance(error, FileNotFoundError | ValueError)
    reason = getattr(error, "strerror", None) if program else "it has no name"
    remedy = (
        "Check that it is in PATH, and that the interpreter in a script's #! line exists."
        if is_missing
        else "Check that it is an executable file, and built for this machine."
    )
    refusal = HangscopeError(f"Cannot start {program!r}: {reason or error}.", remedy)
    refusal.status = NOT_FOUND_STATUS if is_missing else NOT_EXECUTABLE_STATUS
    return refusal
