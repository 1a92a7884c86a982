"""Taking prefixes off lines, and learning from them which process wrote each line.

Launchers' labels have known forms. Any other prefix is learnt from the text itself: it is what
stands before the recognisable start of a frame or message, on line after line.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from hangscope.model.capture import MAX_RANKS

MAX_PREFIX_LENGTH = 400
MAX_SHAPES = 32
MAX_WORDS_A_PLACE = 8  # beyond this, any word may stand there
# How the lines of stacks and of launchers begin. Whatever stands before one is not part of it.
LINE_START = re.compile(
    r"#\d{1,6} +(?:0x[0-9a-fA-F]+\b|<signal handler|[A-Za-z_][\w:~<>.]* \()|#\d+-\d+ \("
    r'|File "[^"]{1,1000}", line [\d?]|Traceback \(most recent call|Stack \(most recent call'
    r"|(?:Current t|T)hread (?:0x[0-9a-fA-F]+|\d+) (?:\[[^\]]{0,80}\] )?"
    r"\((?:most recent|idle|active|gil|Thread|LWP|process)"
    r"|Process \d+: \S{0,300}(?:python|/)|Python v\d\.|TID \d+:$|PID \d+ - process"
    r"|forrtl: |Image +PC +Routine|Stack trace\(s\) for|\[[\d,-]{1,400}\] \(\d+ processes"
    r"|\[rank\d+\]:|\[\d+\] MPI startup|\[[\w.-]{1,255}:\d+\] (?:\*\*\*|\[ ?\d+\])"
    r"|srun: |slurmstepd: |strace: |Missing ranks:|# of tasks that|The following tasks are"
    r'|Processes,Threads,|(?<!\S)\d+ -> \d+ \[label="'
    r"|(?<![^\s:,])(?:\[pid +\d+\] |\d{3,9} +(?:[\d:.]{8,20} +)?)?(?:\[[0-9a-f]{8,16}\] )?"
    r"[a-z_][a-z_0-9]{2,24}\(.{0,1000}?\) += [-?\d]"
)
LABEL = re.compile(
    r"(?:\s*>)+ ?"  # quoting in mail and forums
    r"|\s*(?P<srun>\d{1,7}):(?: |$)"
    r"|\s*\[(?:rank|default)?(?P<rank>\d{1,7})\](?:: ?| (?!MPI startup|\(\d+ proc)|$)"
    r"|\s*\[(?P<node>[A-Za-z][\w.-]*):(?P<pid>\d{1,9})\](?: |$)"  # Open MPI
    r"|\s*(?P<host>[a-z][a-z.-]*\d[\w.-]*):(?: |$)"  # pdsh
    r"|\s*(?P<actor>\([^()]{1,100} pid=\d{1,9}[^()]{0,60}\)) ?",  # Ray and vLLM
    re.ASCII,
)
_LINE_NUMBER = re.compile(r"^([0-9]{1,9})[:-](?=( ?))")
_PADDED = {"": r"(\s+)", "[": r"(\[ *)"}  # numbers are often aligned with spaces
_TOKEN = re.compile(r"[^\W_]+|\s+|\[ *|.")
# What changes from line to line within one process: times, levels, streams and source lines.
_NOT_IDENTITY = re.compile(
    r"(?:\d{2,4}[-/]\d\d(?:[-/]\d{2,4})?[T_ ]|[A-Z][a-z]{2} +\d{1,2} |[IWEF]\d{3,4} )?"
    r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?|(?<![\w.])\d+\.\d+s?(?![\w.])|\d{10,}"
    r"|(?i:\b(?:std(?:out|err)|debug|info|warn(?:ing)?|error|critical|[FP]|\d\d[EO])\b)"
    r"|(?<=[a-z]):\d+(?=[:\]])"
)
_RANK = re.compile(
    r"(?i:(?<!local.)(?<!node.)(?<!local)rank)[ =:_-]{0,2}(\d{1,7})\b|Worker[_ ]TP(\d{1,7})(?!\d)"
    r"|(?:^|[\s\])|:,])(\d{1,7}): *$|\s\[(\d{1,7})\] *$"
)
_PID = re.compile(r"(?i:\bpid)[=: ]{1,2}(\d{1,9})|\w\[(\d{1,9})\]:")
_HOST = re.compile(r"\b(?:ip|host(?:name)?)=([\w.:-]+)")


class Writer(NamedTuple):
    """The process that wrote a line, as far as its prefixes tell."""

    rank: int | None = None
    pid: int | None = None
    host: str = ""
    name: str = ""  # whatever else in the prefix stays the same for one process

    def within(self, outer: "Writer") -> "Writer":
        """Combine with the prefix before this one. An inner rank is the more exact."""
        rank = outer.rank if self.rank is None else self.rank
        name = (self.name or outer.name) if rank is None else ""
        return Writer(rank, self.pid or outer.pid, self.host or outer.host, name)


NOBODY = Writer()
Written = tuple[Writer, str]


class _Shape:
    """The prefixes that have the same punctuation, and the words seen at each place in them."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.pattern = re.compile("")
        self._words: dict[int, set[str]] = defaultdict(set)
        self._counters: set[int] = set()

    def learn(self, prefixes: list[list[str]]) -> None:
        parts = []
        for at, token in enumerate(self.tokens):
            if not token.isalnum():
                parts.append(_PADDED.get(token.strip()) or f"({re.escape(token)})")
                continue
            column, words = [prefix[at] for prefix in prefixes], self._words[at]
            if len(words) <= MAX_WORDS_A_PLACE:
                words.update(re.sub(r"\d+", r"\\d+", word) for word in set(column))
            is_any = len(words) > MAX_WORDS_A_PLACE
            parts.append(r"([^\W_]+)" if is_any else f"({'|'.join(sorted(words))})")
        end = r"(?:\s|$)" if self.tokens[-1].isalnum() else r"\s?"
        self.pattern = re.compile(r"\s*" + "".join(parts) + end)

    def find_counters(self, lines: Iterable[str]) -> None:
        """Note the places whose number grows with every line, and so names no process."""
        rows = [
            found.groups() for found in islice(filter(None, map(self.pattern.match, lines)), 50)
        ]
        for at, column in enumerate(zip(*rows, strict=True)):
            if len(column) > 2 and all(map(str.isdecimal, column)) and _is_increasing(column):
                self._counters.add(at)

    def writer(self, prefix: re.Match[str]) -> Writer:
        told = _writer_named_in(_NOT_IDENTITY.sub("", prefix[0]))
        if not self._counters or told.rank is not None or told.pid:
            return told
        tokens = ("00" if at in self._counters else t for at, t in enumerate(prefix.groups()))
        return _writer_named_in(_NOT_IDENTITY.sub("", "".join(tokens)))


_Shapes = dict[tuple[str, ...], _Shape]


class Prefixes:
    """Remembers the shapes of one file's prefixes from block to block."""

    def __init__(self) -> None:
        # A collector's prefix may stand before a launcher's label, and a logger's after it.
        self._layers: list[_Shapes] = [{}, {}]

    def split(self, lines: Sequence[str]) -> list[Written]:
        """Return each line's writer and the rest of the line."""
        written = [without_labels(line) for line in _without_line_numbers(lines)]
        for layer in self._layers:
            starts = [_start_in(text) for _, text in written]
            if not layer and not any(starts):
                break
            _learn(layer, written, starts)
            shapes = sorted(layer.values(), key=lambda shape: -len(shape.tokens))
            pairs = zip(written, starts, strict=True)
            written = [part for line, at in pairs for part in _without_prefix(line, at, shapes)]
        return written


def _learn(shapes: _Shapes, written: list[Written], starts: list[int | None]) -> None:
    """Add the shapes of the prefixes that stand before the starts of frames and messages."""
    prefixes: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    neighbours: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for at, start in enumerate(starts):
        if start and start <= MAX_PREFIX_LENGTH:
            tokens = _TOKEN.findall(written[at][1][:start].strip())
            key = tuple("w" if token.isalnum() else token.strip() for token in tokens)
            prefixes[key].append(tokens)
            neighbours[key] += (text for _, text in written[at - 1 : at] + written[at + 1 : at + 2])
    for key, found in islice(prefixes.items(), 4 * MAX_SHAPES):
        shape = shapes.get(key) or _Shape(found[0])
        shape.learn(found)
        # What stands before only one line is a heading or a progress bar.
        if len(shapes) < MAX_SHAPES and any(map(shape.pattern.match, neighbours[key])):
            shape.find_counters(text for _, text in written)
            shapes[key] = shape


def _without_line_numbers(lines: Sequence[str]) -> Sequence[str]:
    """Remove the numbers of `grep -n`, which look like srun's labels before an indented line."""
    found = [_LINE_NUMBER.match(line) for line in lines[:50]]
    numbers = [number[1] for number in found if number]
    if len(numbers) < max(len(found), 3) or not _is_increasing(numbers):
        return lines
    if all(number and number[2] for number in found):
        return lines
    return [_LINE_NUMBER.sub("", line, count=1) for line in lines]


def _is_increasing(numbers: Sequence[str]) -> bool:
    return all(int(first) < int(second) for first, second in pairwise(numbers))


def without_labels(line: str, writer: Writer = NOBODY) -> Written:
    """Take the launchers' labels off the start of a line."""
    has_number = False
    for _ in range(4):
        label = LABEL.match(line)
        # A second number is the line's own, as in Horovod's list of ranks.
        if not label or (label["srun"] and has_number):
            break
        has_number |= bool(label["srun"])
        writer, line = _with_label(label[0], writer), line[label.end() :]
    return writer, line


@lru_cache(maxsize=1 << 16)
def _with_label(text: str, outer: Writer) -> Writer:
    label = LABEL.match(text)
    assert label
    if number := label["srun"] or label["rank"]:
        return Writer(_valid_rank(number)).within(outer)
    if label["actor"]:
        return _writer_named_in(label["actor"]).within(outer)
    pid = int(label["pid"]) if label["pid"] else None
    return Writer(None, pid, label["node"] or label["host"] or "").within(outer)


def _start_in(text: str) -> int | None:
    """Where a frame or message begins in a line: 0 if nothing but indentation is before it."""
    found = LINE_START.search(text, 0, MAX_PREFIX_LENGTH + 1200)
    if not found:
        return None
    return found.start() if text[: found.start()].strip() else 0


def _without_prefix(line: Written, start: int | None, shapes: list[_Shape]) -> Iterator[Written]:
    writer, text = line
    if start == 0:
        yield line
        return
    for shape in shapes:
        if (prefix := shape.pattern.match(text)) and prefix.end() <= (start or len(text)):
            yield without_labels(text[prefix.end() :], shape.writer(prefix).within(writer))
            return
    if start:
        # Two lines ran into each other. The second may have brought its own label.
        label = re.search(r"(?<=[\])])\s*\d{1,7}: +$", text[max(0, start - 40) : start])
        start -= len(label[0]) if label else 0
        yield writer, text[:start]
        yield without_labels(text[start:], writer)
    else:
        yield line


@lru_cache(maxsize=1 << 16)
def _writer_named_in(prefix: str) -> Writer:
    rank, pid, host = _RANK.search(prefix), _PID.search(prefix), _HOST.search(prefix)
    return Writer(
        _valid_rank(rank[rank.lastindex or 0]) if rank else None,
        int(pid[pid.lastindex or 0]) if pid else None,
        host[1] if host else "",
        " ".join(re.findall(r"\w[\w.-]*", _HOST.sub("", _PID.sub("", prefix)))),
    )


def _valid_rank(number: str) -> int | None:
    return int(number) if int(number) < MAX_RANKS else None
