"""Reading a text file of any size once: its two ends, and the parts that matter in between."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO, NamedTuple

from hangscope.logs.lines import strip_escapes
from hangscope.model.capture import Log
from hangscope.model.logfile import HEAD_BYTES, TAIL_BYTES, decode

BLOCK_BYTES = 256 << 10
CONTEXT_BYTES = 1000


class Search(NamedTuple):
    phrases: Collection[str]  # to look for in the middle of long logs
    starts: Mapping[str, int]  # by path, the bytes to pass over


class DamagedFileError(Exception):
    pass


def open_text(path: str) -> IO[bytes]:
    """Compressed with gzip, bzip2, xz or zstd, or not at all."""
    from xopen import xopen  # few commands read text, and it takes a while to load

    return xopen(path, "rb", threads=0)


def scan(
    path: str, log: Log, search: Search, on_block: Callable[[bytes], None], end: float
) -> bool:
    """Fills in the log from the file, and hands each block of whole lines to `on_block`.

    Its `middle` gets the first place between its ends where each phrase stands. Returns whether the
    file was read to its end before the time `end`. What was read before a DamagedFileError is kept.
    """
    wanted = {phrase.lower().encode() for phrase in search.phrases}
    head = tail = b""
    excerpts: list[str] = []
    try:
        for block in _blocks(path, search.starts.get(path, 0)):
            on_block(block)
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


def _blocks(path: str, start: int) -> Iterator[bytes]:
    """Without NUL bytes, which pad a log after a crash and are half of UTF-16."""
    try:
        with open_text(path) as file:
            if 0 < start <= os.path.getsize(path):
                file.seek(start)
            while block := file.read(BLOCK_BYTES):
                yield (block + file.readline(BLOCK_BYTES)).replace(b"\0", b"")
    except Exception as error:  # each compression has errors of its own
        raise DamagedFileError(error) from None


def _excerpts(block: bytes, wanted: set[bytes]) -> Iterator[str]:
    """Takes the phrases that it finds out of `wanted`."""
    data = strip_escapes(decode(block)).encode() if b"\x1b" in block else block
    lowered = data.lower()
    places = {phrase: at for phrase in wanted if (at := lowered.find(phrase)) >= 0}
    wanted.difference_update(places)
    for at in sorted(places.values()):
        start = max(0, at - CONTEXT_BYTES, data.rfind(b"\n", 0, at) + 1)
        lines = data[start : at + CONTEXT_BYTES]
        yield decode(lines.rpartition(b"\n")[0] or lines)
