"""Sets of ranks as text: 0,2-5. ClusterShell's RangeSet is too slow at a million ranks."""

import re
from collections.abc import Iterable
from functools import lru_cache

from hangscope.model.capture import MAX_RANKS

FOLDED = re.compile(r"([0-9]{1,7}(-[0-9]{1,7})?(,|\Z))*+")


def fold(ranks: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def runs_of(folded: str) -> list[range]:
    """Raises ValueError unless the text is ascending runs of ranks."""
    if not FOLDED.fullmatch(folded):
        raise ValueError("not a set of ranks")
    runs: list[range] = []
    for part in filter(None, folded.split(",")):
        first, _, last = part.partition("-")
        run = range(int(first), int(last or first) + 1)
        if not run or run.stop > MAX_RANKS or (runs and run.start < runs[-1].stop):
            raise ValueError("not an ascending set of ranks")
        runs.append(run)
    return runs


@lru_cache(maxsize=64)
def unfold(folded: str) -> frozenset[int]:
    return frozenset(rank for run in runs_of(folded) for rank in run)


def shortened(folded: str, count: int, limit: int) -> str:
    """About `limit` characters at most, as in 0,2,4,... (500)."""
    if len(folded) <= limit:
        return folded
    start = folded[: limit - 4 - len(str(count))].rpartition(",")[0]
    return f"{start},... ({count})".lstrip(",")
