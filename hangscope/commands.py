"""Handing a command the process state that we were given, and not the one that Python made."""

from pathlib import Path

from hangscope.errors import HangscopeError


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own where the locale is C."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    settings = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in settings if name and equals}


def unstartable(program: str, error: OSError | ValueError) -> HangscopeError:
    return HangscopeError(
        f"Cannot start {program!r}: {getattr(error, 'strerror', None) or 'it has no name'}.",
        "Check that it is in PATH and executable, and that a script starts with #!.",
    )
