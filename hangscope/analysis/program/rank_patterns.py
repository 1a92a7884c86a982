"""Telling the variables that only restate a rank's number."""

import math
import re
from collections.abc import Mapping

_RANK_NAME = re.compile(
    r"(\w*_|my|mpi|world|local|global|i|this)?(rank|image|taskid|procid)(_?(id|num))?"
    r"|my_?(id|pe|proc|task|node|row|col)|me|iam|[it]proc|pid",
    re.IGNORECASE,
)
_ROOT_NAME = re.compile(r"root|master|main|leader|rank|io_?(node|proc)", re.IGNORECASE)
_SMALLEST_FOR_SHAPES = 4  # ranks; among fewer, any values would fit some shape


def follows_rank(name: str, values: Mapping[int, str], size: int, is_tested: bool) -> bool:
    """`values` are by rank. `is_tested` says that a condition around some rank's line uses it."""
    distinct = set(values.values())
    if _RANK_NAME.fullmatch(name) and all(value.isdecimal() for value in distinct):
        return len(distinct) > 1 or len(values) == 1
    if len(distinct) < 2:
        return False
    if _ROOT_NAME.search(name) and len({v for rank, v in values.items() if rank}) == 1:
        return True
    try:
        points = sorted((rank, float(value)) for rank, value in values.items())
    except ValueError:
        return False
    if not all(math.isfinite(value) for _, value in points):
        return False
    if len(points) == 2:
        return _fits_two(points, size, is_tested)
    return _is_linear(points) or _is_neighbour(points, size) or _is_place_in_grid(points, size)


def _fits_two(points: list[tuple[int, float]], size: int, is_tested: bool) -> bool:
    if all(value == rank for rank, value in points):
        return True
    if is_tested:
        return False
    (first, start), _ = points
    is_offset = first == start == 0
    is_next = all(value in (rank + 1, rank - 1, size - 1 - rank) for rank, value in points)
    return is_offset or is_next


def _is_linear(points: list[tuple[int, float]]) -> bool:
    (first, start), (second, after) = points[:2]
    slope = (after - start) / (second - first)
    expected = ((value, start + slope * (rank - first)) for rank, value in points)
    return bool(slope) and all(math.isclose(a, b, abs_tol=1e-300) for a, b in expected)


def _is_neighbour(points: list[tuple[int, float]], size: int) -> bool:
    """In a ring, in pairs, or in a line whose ends have MPI_PROC_NULL."""
    ranks = [value for _, value in points if value >= 0]
    are_ranks = all(value.is_integer() and value < size for value in ranks)
    return are_ranks and len(set(ranks)) == len(ranks) >= max(2, len(points) - 1)


def _is_place_in_grid(points: list[tuple[int, float]], size: int) -> bool:
    count = int(max(value for _, value in points)) + 1
    if size < _SMALLEST_FOR_SHAPES or count < 2 or size % count:
        return False
    is_column = all(value == rank % count for rank, value in points)
    return is_column or all(value == rank // (size // count) for rank, value in points)
