"""Keeps the lines of the `--verbose` log until the next report takes them along."""

import logging
import time
from collections.abc import Callable

from hangscope.model.verbose import log

MAX_LINES = 2000  # in one report
MAX_LINE_LENGTH = 400


class _Forwarder(logging.Handler):
    def __init__(self, accept: Callable[[str], None]) -> None:
        super().__init__()
        self._accept = accept

    def emit(self, record: logging.LogRecord) -> None:
        self._accept(record.getMessage()[:MAX_LINE_LENGTH])


def forward_log(accept: Callable[[str], None]) -> None:
    """Turns the log on, and hands each line to `accept` and to nobody else."""
    log.handlers = [_Forwarder(accept)]
    log.setLevel(logging.DEBUG)
    log.propagate = False


class LogLines:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._lines: list[str] = []
        self._dropped = 0

    def add(self, line: str) -> None:
        if len(self._lines) < MAX_LINES:
            self._lines.append(f"+{time.monotonic() - self._start:.2f} s {line}")
        else:
            self._dropped += 1

    def take(self) -> list[str]:
        """The lines since the last call."""
        lines, self._lines = self._lines, []
        if self._dropped:
            lines.append(f"{self._dropped} more lines were left out")
            self._dropped = 0
        return lines
