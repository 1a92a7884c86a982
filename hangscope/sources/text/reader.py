"""From the blocks of a text file to the processes that it shows, whoever's lines lie between."""

import re
from collections import deque

from hangscope.logs.lines import plain_text
from hangscope.model.logfile import decode
from hangscope.sources.text.formats.registry import FORMATS
from hangscope.sources.text.origins import heading_of, split_prefix
from hangscope.sources.text.records import Origin, SavedProcess
from hangscope.sources.text.stream import Stream, TextFormat

MAX_LINE = 4000
MAX_STREAMS = 1 << 16
_MARKERS = tuple(dict.fromkeys(marker for form in FORMATS for marker in form.markers))
# Open MPI's --tag-output tags each write, so a tag can stand in the middle of a line.
_TAG = re.compile(r"\[[^\]\s]{1,80},(\d{1,7})\]<std(?:out|err)>:")
_WORLD_SIZE = re.compile(r"(?:world[ _]size|nranks)[ =:]{1,3}(\d{1,7})\b", re.IGNORECASE)


class _Writer:
    """A stream with its formats. The format that took the last line is asked first."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._formats = [form(stream) for form in FORMATS]
        self._current: TextFormat | None = None

    def feed(self, line: str) -> None:
        self.stream.lines_seen += 1
        if not line or (self._current and self._current.feed(line)):
            return
        taker = next((f for f in self._formats if f is not self._current and f.feed(line)), None)
        heading = None if taker else heading_of(line)
        if self._current and (taker or heading):
            self._current.pause()
        self._current = taker or self._current
        self.stream.heading = heading or self.stream.heading

    def pause(self) -> None:
        for form in self._formats:
            form.pause()


class TextReader:
    """Of one file. Its time is linear in the text, and its memory in the number of processes."""

    def __init__(self, origin: Origin, found: deque[SavedProcess]) -> None:
        self._origin, self._found = origin, found
        self._writers: dict[Origin, _Writer] = {}
        self._unfinished: dict[str, str] = {}  # each tagged rank's line so far
        self._skipped = b""
        self._follows_a_marker = True
        self.world_size = 0  # the least that the text allows

    def feed(self, block: bytes) -> None:
        """A block with no format's marker is read only for the sake of a dump in its neighbour."""
        has_marker = any(marker in block for marker in _MARKERS)
        if has_marker or self._follows_a_marker:
            self._read(self._skipped[-MAX_LINE:].partition(b"\n")[2] + block)
            self._skipped = b""
        else:
            if not self._skipped:
                for writer in self._writers.values():
                    writer.stream.lines_seen += block.count(b"\n")
                    writer.pause()
            self._skipped = block
        self._follows_a_marker = has_marker

    def finish(self) -> None:
        for rank, text in self._unfinished.items():
            self._add_line(f"{rank}: {text}")
        for writer in self._writers.values():
            writer.pause()

    def _read(self, block: bytes) -> None:
        text = plain_text(decode(block))
        sizes = (int(size) for size in _WORLD_SIZE.findall(text))
        self.world_size = max(self.world_size, *sizes, 0)
        for line in text.splitlines():
            if "<std" in line:
                self._add_tagged(line)
            else:
                self._add_line(line)

    def _add_tagged(self, line: str) -> None:
        """Only the last piece of such a line has ended."""
        _, *pieces = _TAG.split(line)
        for rank, piece in zip(pieces[::2], pieces[1::2], strict=True):
            self._unfinished[rank] = (self._unfinished.get(rank, "") + piece)[:MAX_LINE]
        if pieces:
            self._add_line(f"{pieces[-2]}: {self._unfinished.pop(pieces[-2])}")

    def _add_line(self, line: str) -> None:
        prefix, text = split_prefix(line[:MAX_LINE])
        if prefix not in self._writers:
            if len(self._writers) >= MAX_STREAMS:
                return
            self._writers[prefix] = _Writer(Stream(prefix.over(self._origin), self._found))
        self._writers[prefix].feed(text)

    @property
    def ranks_that_wrote(self) -> set[int]:
        return {rank for origin in self._writers for rank in origin.ranks}
