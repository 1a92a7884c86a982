"""Choosing the few variables that say why the ranks differ."""

import re
from heapq import nsmallest
from itertools import islice
from typing import get_args

from hangscope.analysis.diagnosis import RankValue, Reason, VariableSummary
from hangscope.analysis.program.program import Program
from hangscope.analysis.program.rank_patterns import follows_rank
from hangscope.analysis.program.variables import Variable
from hangscope.model.ranksets import fold

MAX_VARIABLES = 32
MAX_VALUES = 8  # of one variable
LARGEST_COUNT = 10**9  # beyond it lie addresses, times and seeds
_NOT_FINITE = ("nan", "inf", "-inf")
_ERROR_CODE = re.compile(r"i?err(or)?|info|i?stat(us)?|rc|ret")
_REASONS: tuple[Reason, ...] = get_args(Reason)


def variable_summaries(program: Program, culprits: frozenset[int]) -> list[VariableSummary]:
    """Return the variables worth showing, the most revealing first.

    The rank's number is left out, with whatever only follows from it."""
    judged = [(v, _reason(program, v, culprits)) for v in program.variables if v.values]
    judged.sort(
        key=lambda entry: (
            _REASONS.index(entry[1]) if entry[1] else len(_REASONS),
            entry[0] not in program.tested,
            entry[0] not in program.counters,
        )
    )
    size = program.launch.size
    kept = (
        _summary(variable, reason, culprits)
        for variable, reason in judged
        if not follows_rank(variable, size, variable in program.tested)
    )
    return list(islice(kept, MAX_VARIABLES))


def _reason(program: Program, variable: Variable, culprits: frozenset[int]) -> Reason | None:
    is_tested, is_counter = variable in program.tested, variable in program.counters
    is_uniform = len(variable.counts) == 1
    is_infinite = "inf" in variable.counts or "-inf" in variable.counts
    if "nan" in variable.counts or (is_infinite and (is_tested or not is_uniform)):
        return "not finite"
    # Ranks that go on together were sampled one after another.
    may_differ = not is_uniform and program.communicating.isdisjoint(variable.ranks)
    if may_differ and _divides(program, variable, culprits, is_tested or is_counter):
        return "differs"
    if is_tested:
        return "in condition"
    if is_infinite:  # on every rank, and so most likely a bound
        return "not finite"
    return "counter" if is_counter else None


def _divides(
    program: Program, variable: Variable, culprits: frozenset[int], is_control: bool
) -> bool:
    """Return whether a variable sets the culprits apart, or with no victims, one side from
    another."""
    values = variable.counts
    is_data = any("." in value or "e-" in value or _is_vast(value) for value in values)
    others = variable.values_beside(culprits)
    # An error code tells only where the culprit has one. A call may use it for its own work.
    if (
        _ERROR_CODE.fullmatch(variable.name)
        and not is_control
        and variable.values_on(culprits) <= {"0"}
    ):
        return False
    if others and culprits:
        # Two ranks differ in nearly every float. It takes two that agree to make a third odd.
        is_enough = is_control or not is_data or len(others) > 1
        return is_enough and len(set(others)) == 1
    by_rank = dict(zip(variable.ranks, variable.values, strict=True))
    sides = [set(map(by_rank.get, ranks)) - {None} for ranks in program.paths.values()]
    is_enough = is_control or not is_data or len(variable.values) > len(values)
    return is_enough and (all(len(side) <= 1 for side in sides) or _has_one_odd_value(variable))


def _has_one_odd_value(variable: Variable) -> bool:
    counts = sorted(variable.counts.values())
    return len(counts) == 2 and counts[0] == 1 < counts[1]


def _is_vast(value: str) -> bool:
    return len(value.lstrip("-")) >= len(str(LARGEST_COUNT))


def _summary(
    variable: Variable, reason: Reason | None, culprits: frozenset[int]
) -> VariableSummary:
    """Summarise a variable: values that are not finite first, then the culprits', then the
    rarest."""
    counts, of_culprits = variable.counts, variable.values_on(culprits)
    values = nsmallest(
        MAX_VALUES, counts, key=lambda v: (v not in _NOT_FINITE, v not in of_culprits, counts[v])
    )
    ranks: dict[str, list[int]] = {value: [] for value in values}
    for rank, value in zip(variable.ranks, variable.values, strict=True):
        if value in ranks:
            ranks[value].append(rank)
    shown = [RankValue(fold(its), value) for value, its in ranks.items()]
    return VariableSummary(
        variable.name, variable.function, shown, reason, len(counts) - len(shown)
    )
