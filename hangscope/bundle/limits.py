"""How much a bundle may cost to open: in proportion to its size, so a small file stays cheap."""

import re
import zipfile

import msgspec
import psutil

from hangscope.model.capture import Capture
from hangscope.model.folding.nodes import FoldedNode
from hangscope.model.folding.outlines import outlines_of
from hangscope.model.ranksets import runs_of

MAX_MANIFEST_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20
MAX_NODES = 100_000
MAX_LOG_TEXT = 6 << 20  # a capture keeps 128 KiB of each of 32 logs
FREE_BYTES = 512 << 20  # what even the smallest bundle may unpack to, and take in memory
MAX_GROWTH = 400  # a simulated million ranks take about 200 times their zip in memory
FREE_RANKS = 1 << 20  # that a capture of a few nodes may speak of without holding them
SETS_A_PROCESS = 64  # distinct communicators that a rank is in, on average
_CHECK_EVERY_BYTES = 256 << 10
_MOST_A_BYTE = 180  # of memory, as for a list of empty records
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")
_VAST = b"0" * 30
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?')


class OverLimit(Exception):
    """A bundle exceeds a limit.

    Its message completes the sentence "The bundle is too large to open: ..."."""


class Budget:
    """The memory that opening one bundle may take.

    Use is measured, because what JSON decodes to can be 50 times its size, or a tenth."""

    def __init__(self, packed_bytes: int) -> None:
        self._allowed = max(FREE_BYTES, MAX_GROWTH * packed_bytes)
        self._available = psutil.virtual_memory().available
        self._process = psutil.Process()
        self._at_start = self._process.memory_info().rss
        self._unchecked = self._unfolded = 0

    def admit_member(self, member: zipfile.ZipInfo) -> None:
        # zipfile unpacks the other methods with no bound on the memory of one step.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is neither stored nor deflated")
        if member.file_size > self._allowed:
            raise OverLimit(f"{member.filename} unpacks to {self._excess()}")

    def admit_record(self, data: bytes) -> None:
        """Raise OverLimit or MemoryError if decoding this record could exceed the budget."""
        self._unchecked += len(data)
        if self._unchecked < _CHECK_EVERY_BYTES:
            return
        self._unchecked = 0
        taken = self._process.memory_info().rss - self._at_start
        if taken + _MOST_A_BYTE * len(data) <= min(self._allowed, self._available):
            return
        needed = taken + _most_memory(data)
        if needed > self._allowed:
            raise OverLimit(f"its capture decodes to {self._excess()}")
        if needed > self._available:
            raise MemoryError

    def admit_folded(self, folded: FoldedNode) -> None:
        """Raise OverLimit if unfolding this node would exceed the budget."""
        for batch in folded.batches:
            self._unfolded += len(batch.places) * len(msgspec.json.encode(batch.first))
        if self._unfolded > self._allowed:
            raise OverLimit(f"its nodes unfold to {self._excess()}")

    def _excess(self) -> str:
        return f"over {self._allowed >> 20} MiB, the limit for a file of its size"


def _most_memory(data: bytes) -> int:
    """Return an upper bound on the memory that decoding some JSON takes.

    The largest record takes about 350 bytes, a string 64, and one character up to 4."""
    return 350 * data.count(b"{") + 64 * (data.count(b"[") + data.count(b",")) + 4 * len(data)


def check_numbers(data: bytes) -> None:
    """Raise ValueError if JSON holds an integer so large that arithmetic with it would overflow."""
    digits = data.translate(_DIGITS_ALIKE)
    if _VAST in digits and _VAST in _STRING.sub(b"", digits):
        raise ValueError(f"it holds a number of {len(_VAST)} digits or more")


def check_work(capture: Capture) -> None:
    """Raise OverLimit if a capture would take too long to analyse.

    Analysis indexes every line of a log, and unfolds every set such as 0-4000000."""
    if sum(len(log.head) + len(log.middle) + len(log.tail) for log in capture.logs) > MAX_LOG_TEXT:
        raise OverLimit(f"its logs are over {MAX_LOG_TEXT >> 20} MiB")
    sets: set[str | None] = set()
    worlds: dict[str | None, int] = {}
    outlines = outlines_of(capture)
    for outline in outlines:
        node = outline.node
        sets.update(communicator.members for communicator in node.communicators)
        sets.update(gap.ranks for gap in node.gaps)
        stated = (environment.get("WORLD_SIZE", "") for environment in node.environments)
        least = max((int(n) for n in stated if n.isdecimal() and len(n) < 8), default=0)
        for equivalents in outline.equivalents:
            model, last_rank = equivalents.model, max(filter(None, equivalents.ranks), default=0)
            size = max(least, last_rank, model.world_size or 0, model.library_size or 0)
            worlds[model.world] = max(size, worlds.get(model.world, 0))
            sets.update(equivalents.affinities)
    named = sum(len(run) for folded in sets for run in runs_of(folded or ""))
    processes = sum(outline.process_count for outline in outlines)
    launched = sum(worlds.values())
    if launched > FREE_RANKS + 4 * processes or named > 2 * FREE_RANKS + SETS_A_PROCESS * processes:
        raise OverLimit(f"it names {max(launched, named)} ranks, and holds {processes} processes")
