"""Handing the lines of a text file to the formats, with each writer's lines kept apart."""

import re

from hangscope.logs.lines import LineReader
from hangscope.logs.prefixes import Writer, Written
from hangscope.sources.text.evidence import Evidence
from hangscope.sources.text.formats.registry import FORMATS
from hangscope.sources.text.origins import heading_of
from hangscope.sources.text.records import Origin
from hangscope.sources.text.reports import ReportReader
from hangscope.sources.text.stream import Stream, TextFormat

MAX_STREAMS = 1 << 16
LOOK_BACK = 4000  # characters of a skipped block that are read for the sake of the next
_MARKERS = tuple(dict.fromkeys(marker for form in FORMATS for marker in form.markers))
_WORLD_SIZE = re.compile(r"(?:orld[ _][Ss]ize|ORLD_SIZE|n[Rr]anks)[ =:]{1,3}(\d{1,7})\b")
_LIKE_A_FRAME = re.compile(
    r'#\d+:? +(0x[0-9a-f]{4}|[\w:]+ ?\()|frame #\d+: 0x|File ".+", line \d+,? in |\(\S+\.py:\d+\)$'
    r"|\w\(\) at \S+:[\d?]+$|^at [\w.$<>]+\(\S+:\d+\)$|\+0x[0-9a-f]+\)? ?\[0x[0-9a-f]+\]$"
)


class _Formats:
    """The formats of one stream. The one that took the last line is asked first."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.all = [form(stream) for form in FORMATS]
        self._current: TextFormat | None = None

    def feed(self, line: str) -> bool:
        self.stream.lines_seen += 1
        if self._current and self._current.feed(line):
            return True
        taker = next((f for f in self.all if f is not self._current and f.feed(line)), None)
        heading = None if taker or self.stream.events else heading_of(line)
        if self._current and (taker or heading):
            self._current.pause()
        self._current = taker or self._current
        self.stream.heading = heading or self.stream.heading
        return bool(taker)

    def pause(self) -> None:
        for form in self.all:
            form.pause()


class TextReader:
    """Reads one file, in time that is linear in its size."""

    def __init__(self, origin: Origin, evidence: Evidence) -> None:
        self._origin, self._evidence = origin, evidence
        self._lines, self._reports = LineReader(), ReportReader(evidence)
        self._writers: dict[Writer, _Formats] = {}
        self._skipped = ""
        self._follows_a_marker = True
        self._unread_frames = 0

    def feed(self, block: str) -> None:
        """Read a block of whole lines, unless neither it nor the one before has any marker."""
        has_marker = any(marker in block for marker in _MARKERS) or self._reports.may_be_in(block)
        if has_marker or self._follows_a_marker:
            text = self._skipped[-LOOK_BACK:].partition("\n")[2] + block
            sizes = (int(size) for size in _WORLD_SIZE.findall(text))
            self._evidence.world_size = max(self._evidence.world_size, *sizes, 0)
            self._add_lines(self._lines.read(text))
            self._skipped = ""
        else:
            if not self._skipped:
                self._reports.count_other_lines(count := block.count("\n"))
                for formats in self._writers.values():
                    formats.stream.lines_seen += count
                    formats.pause()
            self._skipped = block
        self._follows_a_marker = has_marker

    def finish(self) -> None:
        self._add_lines(self._lines.finish())
        evidence = self._evidence
        for formats in self._writers.values():
            formats.pause()
            for form in formats.all:
                form.finish()
        self._reports.finish()
        ranks = [writer.rank for writer in self._writers if writer.rank is not None]
        evidence.world_size = max(evidence.world_size, max(-1, *ranks, *self._origin.ranks, -1) + 1)
        evidence.unread_frames[self._origin.label] = self._unread_frames

    def _add_lines(self, lines: list[Written]) -> None:
        self._reports.begin_block("\n".join([text for _, text in lines]))
        for writer, text in lines:
            line = text.strip()
            formats = self._writers.get(writer) or self._add_writer(writer)
            if not line or not formats:
                continue
            self._reports.read(formats.stream, line)
            if not formats.feed(line) and not formats.stream.events:
                self._unread_frames += bool(_LIKE_A_FRAME.search(line, 0, 1000))
                self._reports.count_other_lines(int(not text.startswith("  ")))

    def _add_writer(self, writer: Writer) -> _Formats | None:
        if len(self._writers) >= MAX_STREAMS:
            self._evidence.is_over_limit = True
            return None
        ranks = () if writer.rank is None else (writer.rank,)
        origin = Origin(ranks, writer.pid, writer.host, writer=writer.name).over(self._origin)
        if writer.pid and writer.rank is not None:
            self._evidence.ranks_by_pid[writer.host, writer.pid] = writer.rank
        self._writers[writer] = _Formats(Stream(origin, self._evidence))
        return self._writers[writer]
