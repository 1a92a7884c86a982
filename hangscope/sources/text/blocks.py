"""Reading a text file of any size once: its two ends, and the parts that matter in between."""

import io
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from hangscope.logs.lines import strip_escapes
from hangscope.model.capture import Log
from hangscope.model.logfile import HEAD_BYTES, TAIL_BYTES, decode
from hangscope.sources.unpacking import SavedFile

BLOCK_BYTES = 256 << 10
CONTEXT_BYTES = 1000


class Search(NamedTuple):
    phrases: Collection[str]  # to look for in the middle of long logs
    starts: Mapping[str, int]  # by path, the bytes to pass over


class DamagedFileError(Exception):
    pass


def is_text(start: bytes) -> bool:
    return "\0" not in start.decode(_encoding(start), "replace").rstrip("\0")


def scan(
    file: SavedFile, log: Log, search: Search, on_block: Callable[[str], None], end: float
) -> bool:
    """Fill in the log from the file, and hand each block of whole lines to `on_block`.

    Its `middle` gets the first place between its ends where each phrase stands. Returns whether the
    file was read to its end before the time `end`. What was read before a DamagedFileError is kept.
    """
    wanted = {phrase.lower().encode() for phrase in search.phrases}
    head = tail = b""
    excerpts: list[str] = []
    try:
        for text in _blocks(file, search.starts.get(file.path, 0)):
            on_block(text)
            block = text.encode()
            log.size += len(block)
            head += block[: HEAD_BYTES + TAIL_BYTES - len(head)]
            tail = (tail + block[-TAIL_BYTES:])[-TAIL_BYTES:]
            excerpts += _excerpts(block, wanted)
            if time.monotonic() > end:
                return False
        return True
    finally:
        if log.size <= HEAD_BYTES + TAIL_BYTES:
            log.head = decode(head)
        else:
            # Half a line could hold half a secret, which redaction would not recognise.
            log.head = decode(head[:HEAD_BYTES].rpartition(b"\n")[0])
            log.middle, log.tail = "\n".join(excerpts), decode(tail.partition(b"\n")[2])


def _encoding(start: bytes) -> str:
    """Return UTF-8, unless a byte order mark names another encoding."""
    return json.detect_encoding(start[:3].ljust(3))


def _blocks(file: SavedFile, start: int) -> Iterator[str]:
    """Yield the file in blocks of whole lines, from the byte `start` if it is that long."""
    try:
        if start and start <= os.path.getsize(file.path):
            for skipped in range(0, start, BLOCK_BYTES):
                file.content.read(min(BLOCK_BYTES, start - skipped))
        text = io.TextIOWrapper(file.content, _encoding(file.start), "replace", newline="\n")
        while block := text.read(BLOCK_BYTES):
            yield block + text.readline(BLOCK_BYTES)
    except Exception as error:  # each compression has errors of its own
        raise DamagedFileError(error) from None


def _excerpts(block: bytes, wanted: set[bytes]) -> Iterator[str]:
    """Yield the lines around each wanted phrase, and take the phrase out of `wanted`."""
    data = strip_escapes(decode(block)).encode() if b"\x1b" in block else block
    lowered = data.lower()
    places = {phrase: at for phrase in wanted if (at := lowered.find(phrase)) >= 0}
    wanted.difference_update(places)
    for at in sorted(places.values()):
        start = max(0, at - CONTEXT_BYTES, data.rfind(b"\n", 0, at) + 1)
        lines = data[start : at + CONTEXT_BYTES]
        yield decode(lines.rpartition(b"\n")[0] or lines)
