"""Undoing what terminals and log collectors do to the ends of lines."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

import msgspec

from hangscope.logs.messages import find_messages, known_messages
from hangscope.logs.prefixes import LABEL, LINE_START

MIN_WIDTH = 40
MAX_BREAKS = 30  # that are examined at each width
_USUAL_WIDTHS = (72, 80, 100, 120, 132, 160)
_TEXT_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "line", "text")
_WRITER_KEY = re.compile(r"(?i)_?(rank|pid|host|hostname|pod|container)")
_LAST_CSV_FIELD = re.compile(r'([^"]*,)"((?:[^"]|"")*+)"')
_ESCAPED = re.compile(r"""\\r\\n|\\[nt'"\\]|#012""")
_UNESCAPED = {"\\r\\n": "\n", "\\n": "\n", "#012": "\n", "\\t": "\t"}
_BAR_END = re.compile(r"(?<=\| )(\S+ \[[\d:]+<[^\]\r]{0,200}\])(?=.)")  # tqdm's
_FRAME = re.compile(
    r'File "[^"]+", line \d+,? in |#\d+ +0x[0-9a-f]+ in \S+ \(.*?\) (?:at \S+:\d|from \S+\.so)'
    r"|\w \([\w/.-]+\.py:\d+\)|\[\d+,\d+\]<std(?:out|err)>:"
)
_HEADING = re.compile(r"(?i)\W*ranks? ?\d+\W*$")


def unpacked(line: str) -> list[str]:
    """Return the lines that one line holds: as JSON, as CSV, or with escaped line ends."""
    if line.startswith('{"') and (record := _json_lines(line)):
        return record
    if line.endswith('"') and (fields := _LAST_CSV_FIELD.fullmatch(line)):
        line = fields[1] + fields[2].replace('""', '"')
    if ("\\n" in line or "#012" in line) and not LINE_START.match(line):
        parts = _ESCAPED.sub(lambda found: _UNESCAPED.get(found[0], found[0][-1]), line).split("\n")
        if any(LINE_START.search(part[:200]) for part in parts[1:]):
            return [*parts[:-1], parts[-1].rstrip("'\"")]
    return [line]


def redrawn(line: str) -> list[str]:
    """Split a line at carriage returns and after progress bars.

    A launcher labels only what follows a line feed, so each part gets the label of the first.
    """
    first, *parts = _BAR_END.sub("\\1\r", line).split("\r")
    label = LABEL.match(first)
    return [first] + [
        label[0] + part if label and not LABEL.match(part) else part
        for part in parts
        if part.strip()
    ]


def unwrapped(lines: list[str]) -> list[str]:
    """Join the lines that a terminal broke at its right edge, if there is a sign of that."""
    width = _terminal_width(lines)
    return list(_joined(lines, width)) if width else lines


def _json_lines(line: str) -> list[str]:
    try:
        record = msgspec.json.decode(line, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return []
    text = next((record[key] for key in _TEXT_KEYS if key in record), None)
    if not isinstance(text, str):
        return []
    fields = " ".join(f"{key}={record[key]}" for key in record if _WRITER_KEY.fullmatch(key))
    prefix = f"[{fields[:200]}] " if fields else ""
    return [prefix + part for part in text.rstrip("\r\n").split("\n")]


def _terminal_width(lines: list[str]) -> int | None:
    counts = Counter(map(len, lines))
    longest = max(counts, default=0)
    commonest = [length for length, _ in counts.most_common() if length >= MIN_WIDTH][:2]
    for width in (longest, *commonest):
        longer = sum(count for length, count in counts.items() if length > width)
        if width < MIN_WIDTH or longer > counts[width]:
            continue
        breaks = (pair for pair in pairwise(lines) if len(pair[0]) == width)
        inside_lines = (pair for pair in islice(breaks, 500) if not _begins_line(pair[1]))
        if any(_is_broken(*pair, width == longest) for pair in islice(inside_lines, MAX_BREAKS)):
            return width
    return None


def _is_broken(start: str, rest: str, is_longest: bool) -> bool:
    """Whether a frame or a known message runs from the end of one line into the next."""
    if not rest.strip() or len(start) > 1000:
        return False
    if any(m.start() < len(start) < m.end() for m in _FRAME.finditer(start + rest[:1000])):
        return True
    for message, match in find_messages(start + rest[:1000], known_messages()):
        if match.start() < len(start) < match.end() and not message.pattern.search(start):
            return True
    is_lone_word = re.fullmatch(r"[\w>)./:-]+", rest) and LINE_START.search(start)
    return bool(is_longest and len(start) in _USUAL_WIDTHS and is_lone_word)


def _begins_line(text: str) -> bool:
    return bool(LINE_START.match(text.lstrip()) or LABEL.match(text) or _HEADING.match(text))


def _joined(lines: list[str], width: int) -> Iterator[str]:
    parts: list[str] = []
    for line in lines:
        is_rest = parts and len(parts[-1]) == width and not _begins_line(line)
        # Lines that begin alike have a prefix, which the rest of a broken line would lack.
        if parts and (not is_rest or (line[:8].strip() and line[:8] == parts[0][:8])):
            yield "".join(parts)
            parts = []
        parts.append(line)
    yield "".join(parts)
