"""Logs as people really have them, reduced to their lines."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hangscope.model.capture import Log

MAX_LINE = 1000
_ESCAPES = re.compile(
    r"\x1b\[[0-?]{0,40}[ -/]?[@-~]|\x1b\][^\x07\x1b\n]{0,500}(\x07|\x1b\\)|\x1b\(B"
)
_PLAIN = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " "}
    | dict.fromkeys([*map(chr, range(9)), "\ufeff", "\u200b", "\ufffd"])
)
# Quoting in mail and forums; then `srun -l`, `mpirun --tag-output`, torch's and Hydra's prefixes.
_PREFIX = re.compile(
    r"(?:> ?)*(?: *(\d{1,7}): |\[[^\]\s]*,(\d{1,7})\]<std(?:out|err)>: ?|\[rank(\d{1,7})\]: ?"
    r"|\[(\d{1,7})\] (?!MPI startup))?",
    re.ASCII | re.IGNORECASE,
)


class Line(NamedTuple):
    text: str
    rank: int | None  # where a prefix names it


def strip_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def plain_text(text: str) -> str:
    """Without colours, control characters, and what editors and forums put for plain ones."""
    return strip_escapes(text).translate(_PLAIN)


def lines_of(logs: Iterable[Log]) -> list[Line]:
    lines = []
    for log in logs:
        text = plain_text("\n".join((log.head, log.middle, log.tail)))
        for raw in text.splitlines():
            line = without_prefixes(raw)
            if line.text.strip():
                lines.append(line)
    return lines


def without_prefixes(raw: str) -> Line:
    rank = None
    for _ in range(2):  # srun's around torch's
        prefix = _PREFIX.match(raw)
        if prefix and prefix.lastindex:
            rank = int(prefix[prefix.lastindex])
        raw = raw[prefix.end() if prefix else 0 :]
    return Line(raw.rstrip()[:MAX_LINE], rank)
