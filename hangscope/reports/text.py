"""Text from jobs and bundles, made harmless to a terminal."""

import re
from collections.abc import Sequence

from hangscope.logs.lines import strip_escapes
from hangscope.model.capture import Log

# Control characters, and those that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Remove escape sequences, and turn control characters other than line breaks into spaces."""
    return _UNPRINTABLE.sub(" ", strip_escapes(text))


def one_line(text: str, limit: int = 400) -> str:
    line = printable(text[: 4 * limit]).replace("\n", " ")
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def first_of(lines: Sequence[str], limit: int, where: str = "") -> list[str]:
    """Return up to `limit` lines, and then one that counts the rest and says `where` they are."""
    rest = len(lines) - limit
    return [*lines[:limit], *[f"and {rest} more{where}"] * (rest > 0)]


def log_end(log: Log, count: int) -> list[str]:
    return [one_line(line) for line in (log.tail or log.head).rstrip().splitlines()[-count:]]
