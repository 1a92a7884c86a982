"""A copy of a running process's own memory, as nearly of one moment as reading allows.

An event loop with timers changes its interpreter's objects many times a second. Pages that are
copied as the emulator comes to them, over a second or more, then do not fit together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

BLOCK_BYTES = 64 << 10
MAX_BYTES = 80 << 20  # what a collector can spare beside an emulator
MAX_SEARCHES, MAX_ROUNDS = 4, 50

Run = tuple[int, int]  # a start and an end


class StillCopy:
    def __init__(self, regions: Iterable[list[Run]], read: Callable[[int, int], bytes]) -> None:
        """Copy the resident runs of some regions. The largest, which hold arrays, are left out."""
        pieces, room = [], MAX_BYTES
        for runs in sorted(regions, key=_size_of):
            room -= _size_of(runs)
            pieces += [piece for run in runs for piece in _pieces_of(run)] if room >= 0 else []
        self._data = {start: read(start, end - start) for start, end in pieces}
        self._starts = defaultdict(list)  # of the pieces in each block
        for start in self._data:
            self._starts[start // BLOCK_BYTES].append(start)
        changing: set[int] = set()
        for _ in range(MAX_SEARCHES):
            if not (found := self._refresh(list(self._data.keys() - changing), read)):
                break
            changing.update(found)
        # The few pieces that change are read again, until they are caught between two changes.
        for _ in range(MAX_ROUNDS):
            if not self._refresh(list(changing), read):
                break

    def laid_over(self, address: int, live: bytes) -> bytes:
        """Return bytes that were just read, with the copied ones in place of their own."""
        result, end = bytearray(live), address + len(live)
        for block in range(address // BLOCK_BYTES, end // BLOCK_BYTES + 1):
            for start in self._starts.get(block, ()):
                data = self._data[start]
                low, high = max(start, address), min(start + len(data), end)
                if low < high:
                    result[low - address : high - address] = data[low - start : high - start]
        return bytes(result)

    def _refresh(self, starts: list[int], read: Callable[[int, int], bytes]) -> list[int]:
        """Read these pieces again, and return those that had changed."""
        changed = []
        for start in starts:
            if (now := read(start, len(self._data[start]))) != self._data[start]:
                self._data[start] = now
                changed.append(start)
        return changed


def _size_of(runs: list[Run]) -> int:
    return sum(end - start for start, end in runs)


def _pieces_of(run: Run) -> Iterator[Run]:
    start, end = run
    for block in range(start - start % BLOCK_BYTES, end, BLOCK_BYTES):
        yield max(block, start), min(block + BLOCK_BYTES, end)
