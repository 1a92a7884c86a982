"""Reducing a log, as people really have it, to its lines and their writers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hangscope.logs.layout import redrawn, unpacked, unwrapped
from hangscope.logs.prefixes import Prefixes, Written
from hangscope.model.capture import Log

MAX_LINE = 1000  # characters that signatures see
MAX_PARSED_LINE = 8000
MAX_UNFINISHED = 1 << 16
PROSE_MARK = "(prose)"  # in a public copy, stands for a person's words that were left out
# What a scheduler or launcher adds when it ends a job. It is matched in lower case.
EPILOGUE = re.compile(
    r"\W*(slurmstepd|srun:|\[?mpiexec@|\[?proxy:|=>> pbs|terminated|killed"
    r"|bad termination|(rank \d+ )?pid \d+ running|exit (code|status)|cleaning up|you can ignore"
    r"|forrtl: error \((69|78)\)"
    r"|\^c|(\S+ )?error: \*\*\* (job|step) |\W*$)"
)
# A program's own report of a failure. A solver's "error = 1e-6" or "error norm" is none.
ERROR_LINE = re.compile(
    r"\W*(\w+ )?(\d+\W+)?(?P<word>error|fatal|abort(ing)?)\b"
    r"(?!\s*(=|norm|[:=]?\s*[\d.]+(e[-+]?\d+)?\s*$))",
    re.IGNORECASE,
)
_ESCAPES = re.compile(
    r"\x1b\[[0-?]{0,40}[ -/]?[@-~]|\x1b\][^\x07\x1b\n]{0,500}(\x07|\x1b\\)|\x1b\(B"
    r"|(?:\ufffd|\^\[)\[[\d;]{1,20}m|\[(?:0|2|3\d)m(?=[ (\[])"  # as pasting leaves colours
)
_PLAIN = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " "}
    | dict.fromkeys([*map(chr, range(9)), "\ufeff", "\u200b", "\ufffd"])
)
# Open MPI's --tag-output tags each write, so a tag can stand in the middle of a line.
_TAG = re.compile(r"\[[^\]\s]{1,80}?,(?:mpirank:)?(\d{1,7})(?:,[^\]\s]{1,80})?\]<std(?:out|err)>:")
_PERSONAL = re.compile(
    r"\b(I(?![/_]| am\b.*\d|'m\b.*\d)|(?i:my(?! rank| id)|we|our|please|thanks?|anyone|regards"
    r"|hangs?|hanging|stuck|freezes|frozen))\b|\?$"
)
_HEADING = re.compile(r"#{1,4} .*|\**[A-Z][A-Za-z ]{2,60}:?\**")
_FUNCTION_WORDS = re.compile(
    r"(?i)\b(the|a|is|it|and|but|this|that|with|when|after|then|not|of|never)\b"
)


class Line(NamedTuple):
    text: str
    rank: int | None  # where a prefix names it

    @property
    def is_prose(self) -> bool:
        """Whether it reads like the words of a person who pasted the log into a message."""
        text = self.text.strip()
        if self.rank is not None:
            return False
        if text.startswith("```") or text.endswith(PROSE_MARK) or _PERSONAL.search(text):
            return True
        words = re.findall(r"(?<!\S)[A-Za-z']+[.,:;]?(?!\S)", text)
        function_words = len(_FUNCTION_WORDS.findall(text))
        if text[:1].isupper() and text.endswith((".", ":")) and not text.endswith(".."):
            return len(words) >= 4 and function_words >= 1
        return len(words) >= 9 and function_words >= 2


def begins_with_prose(lines: Sequence[Line]) -> bool:
    """Whether the first of the lines is prose, or a plain heading with prose close below it."""
    is_heading = lines[0].rank is None and _HEADING.fullmatch(lines[0].text.strip())
    return any(line.is_prose for line in lines[: 6 if is_heading else 1])


class LineReader:
    """Turns the blocks of one file into lines with no prefixes, colours or wrapping."""

    def __init__(self) -> None:
        self._prefixes = Prefixes()
        self._unfinished: dict[str, str] = {}  # each tagged rank's line so far

    def read(self, block: str) -> list[Written]:
        text = block.replace("\r\n", "\n")
        text = text if "\n" in text.rstrip() else text.replace("\r", "\n")
        if "\x1b" in text:  # a terminal gives colour codes no width, and `fold` does
            text = "\n".join(unwrapped(text.split("\n")))
        text = plain_text(text)
        lines = unwrapped(text.split("\n"))
        if any(sign in text for sign in ('{"', ',"', "\\n", "#012")):
            lines = [plain_text(part) for line in lines for part in unpacked(line)]
        if "<std" in text:
            lines = [part for line in lines for part in self._untagged(line)]
        if "\r" in text or "\\r" in text or "%|" in text:
            lines = [part for line in lines for part in redrawn(line)]
        return self._prefixes.split([line[:MAX_PARSED_LINE] for line in lines if line.strip()])

    def finish(self) -> list[Written]:
        """Return the tagged lines that never got their line end."""
        return self._prefixes.split([f"{rank}: {text}" for rank, text in self._unfinished.items()])

    def _untagged(self, line: str) -> Iterator[str]:
        """Only the last piece of a line with several tags has ended."""
        _, *pieces = _TAG.split(line)
        if not pieces or len(self._unfinished) > MAX_UNFINISHED:
            yield line
            return
        for rank, piece in zip(pieces[::2], pieces[1::2], strict=True):
            self._unfinished[rank] = (self._unfinished.get(rank, "") + piece)[:MAX_PARSED_LINE]
        yield f"{pieces[-2]}: {self._unfinished.pop(pieces[-2])}"


def strip_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def plain_text(text: str) -> str:
    """Remove colours and control characters, and undo the typography of editors and forums."""
    return strip_escapes(text).translate(_PLAIN)


def lines_in(text: str) -> list[Line]:
    reader = LineReader()
    written = [*reader.read(text), *reader.finish()]
    return [Line(line.rstrip()[:MAX_LINE], writer.rank) for writer, line in written if line.strip()]


def lines_of(logs: Iterable[Log]) -> list[Line]:
    return [line for log in logs for line in lines_in("\n".join((log.head, log.middle, log.tail)))]
