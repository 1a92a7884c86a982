"""Sets of ranks as text: 0,2-5. ClusterShell's RangeSet is too slow at a million ranks."""

import re
from collections.abc import Container, Iterable
from functools import lru_cache
from itertools import chain, filterfalse

from hangscope.model.capture import MAX_RANKS

FOLDED = re.compile(r"([0-9]{1,7}(-[0-9]{1,7})?(,|\Z))*+")


def fold(ranks: Iterable[int]) -> str:
    distinct = ranks if isinstance(ranks, set | frozenset) else set(ranks)
    if len(distinct) < 2:
        return str(next(iter(distinct), ""))
    ordered = sorted(distinct)
    if ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"{ordered[0]}-{ordered[-1]}"
    runs, first = [], ordered[0]
    for rank, following in zip(ordered, [*ordered[1:], None], strict=True):
        if following != rank + 1:
            runs.append(str(rank) if rank == first else f"{first}-{rank}")
            first = following or 0
    return ",".join(runs)


def runs_of(folded: str) -> list[range]:
    """Parse a set such as `0-3,7`. Raise ValueError unless it is ascending runs of ranks."""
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
    return unfold_all([folded])


def unfold_all(sets: Iterable[str]) -> frozenset[int]:
    return frozenset(chain.from_iterable(run for folded in sets for run in runs_of(folded)))


def without(ranks: frozenset[int], others: Container[object]) -> frozenset[int]:
    """Return `ranks - others`, without the oversized copy that the operator makes of a large
    set."""
    return frozenset(filterfalse(others.__contains__, ranks))


def shortened(folded: str, count: int, limit: int) -> str:
    """Cut a folded set to about `limit` characters, as in `0,2,4,... (500)`."""
    if len(folded) <= limit:
        return folded
    start = folded[: limit - 4 - len(str(count))].rpartition(",")[0]
    return f"{start},... ({count})".lstrip(",")
