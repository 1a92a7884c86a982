"""Recognising the variables that only restate a rank's number."""

import math
import re

from hangscope.analysis.program.variables import Variable

_RANK_NAME = re.compile(
    r"(\w*_|my|mpi|world|local|global|i|this)?(rank|image|taskid|procid)(_?(id|num))?"
    r"|my_?(id|pe|proc|task|node|row|col)|me|iam|[it]proc|pid",
    re.IGNORECASE,
)
_ROOT_NAME = re.compile(r"root|master|main|leader|rank|io_?(node|proc)", re.IGNORECASE)
_SMALLEST_FOR_SHAPES = 4  # ranks; among fewer, any values would fit some shape


def follows_rank(variable: Variable, size: int, is_tested: bool) -> bool:
    """Return whether a variable's values only reflect the rank's number.

    `is_tested` says that a condition around some rank's line uses it."""
    name, ranks, distinct = variable.name, variable.ranks, variable.counts
    if _RANK_NAME.fullmatch(name) and all(map(str.isdecimal, distinct)):
        return len(distinct) > 1 or len(ranks) == 1
    if len(distinct) < 2:
        return False
    if _ROOT_NAME.search(name) and len(set(variable.values_beside({0}))) == 1:
        return True
    try:
        values = list(map(float, variable.values))
    except ValueError:
        return False
    if not all(map(math.isfinite, values)):
        return False
    if len(ranks) == 2:
        return _fits_two(sorted(zip(ranks, values, strict=True)), size, is_tested)
    return (
        _is_linear(ranks, values)
        or _is_neighbour(values, size)
        or _is_place_in_grid(ranks, values, size)
    )


def _fits_two(points: list[tuple[int, float]], size: int, is_tested: bool) -> bool:
    if all(value == rank for rank, value in points):
        return True
    if is_tested:
        return False
    (first, start), _ = points
    is_offset = first == start == 0
    is_next = all(value in (rank + 1, rank - 1, size - 1 - rank) for rank, value in points)
    return is_offset or is_next


def _is_linear(ranks: list[int], values: list[float]) -> bool:
    slope = (values[1] - values[0]) / (ranks[1] - ranks[0])
    expected = (values[0] + slope * (rank - ranks[0]) for rank in ranks)
    pairs = zip(values, expected, strict=True)
    return bool(slope) and all(math.isclose(a, b, abs_tol=1e-300) for a, b in pairs)


def _is_neighbour(values: list[float], size: int) -> bool:
    """Return whether the values are neighbours in a ring, in pairs, or in a line with open ends."""
    if not all(value < 0 or (value.is_integer() and value < size) for value in values):
        return False
    ranks = [value for value in values if value >= 0]
    return len(set(ranks)) == len(ranks) >= max(2, len(values) - 1)


def _is_place_in_grid(ranks: list[int], values: list[float], size: int) -> bool:
    count = int(max(values)) + 1
    if size < _SMALLEST_FOR_SHAPES or count < 2 or size % count:
        return False
    is_column = all(value == rank % count for rank, value in zip(ranks, values, strict=True))
    rows = (rank // (size // count) for rank in ranks)
    return is_column or all(value == row for value, row in zip(values, rows, strict=True))
