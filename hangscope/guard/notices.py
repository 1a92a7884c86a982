"""The guard's own lines on stderr. A stream that is closed or full must not stop its work."""

import contextlib
import sys

from hangscope.reports.text import one_line


def say(text: str) -> None:
    write(f"hangscope: {one_line(text, 2000)}\n")


def write(text: str) -> None:
    """In one piece, because the job writes to the same stream."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()
