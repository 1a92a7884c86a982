"""A loop that goes round while the values that its exit test reads stand still."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hangscope.analysis.pace.loops import Loop, outermost_loop_seen_round
from hangscope.analysis.pace.profiles import RankProfile
from hangscope.analysis.pace.readings import Movement, Movements, is_real, number_in
from hangscope.analysis.program.rank_patterns import follows_rank
from hangscope.analysis.program.variables import Variable

# What a test may name besides variables, without depending on anything more.
_PURE = {"abs", "fabs", "dabs", "sqrt", "dsqrt", "min", "max", "fmin", "fmax", "std", "math"}
_PURE |= {"real", "dble", "float", "double", "int", "true", "false", "while"}
NEGLIGIBLE = 1e-6  # of the value that the other ranks have


class Livelock(NamedTuple):
    loop: Loop
    seconds: float
    values: dict[str, str]  # of the exit test's variables that stand still, on one rank
    # The variable that the loop advances, and the step that is too small to change it.
    stuck_sum: tuple[str, str, str] | None  # the two names, and the step's value
    is_whole_test: bool  # nothing else in the exit test could end the loop


def livelock_of(movements: Movements, profiles: Sequence[RankProfile]) -> Livelock | None:
    """The loop must go round on most ranks, and its test must stand still on all."""
    launch, source = movements.program.launch, movements.program.source
    by_rank = {each.state.rank: each.profile for each in profiles}
    loop, found, rounds = None, list[Livelock](), 0
    for first in movements.of(launch.ranks.values()):
        if loop := outermost_loop_seen_round(source, first, by_rank.get(first.state.rank)):
            break
    if not loop:
        return None
    # A running interpreter may reuse the memory of a number while it is being read.
    is_python = (loop.frame.file or "").endswith(".py")
    for movement in movements.of(launch.ranks.values()):
        if livelock := _on_one_rank(loop, movement):
            found.append(livelock)
        elif not is_python:
            return None
        profile = by_rank.get(movement.state.rank)
        rounds += outermost_loop_seen_round(source, movement, profile) == loop
    is_enough = is_python and 2 * len(found) >= launch.size and any(f.stuck_sum for f in found)
    if not (is_enough or len(found) == launch.size) or 2 * rounds < launch.size:
        return None
    # While it is being reduced, a rank's step may hold that rank's own proposal.
    best = next((livelock for livelock in found if livelock.stuck_sum), found[0])
    is_whole = all(livelock.is_whole_test for livelock in found)
    return best._replace(is_whole_test=is_whole) if is_whole or best.stuck_sum else None


def standing_out(
    movements: Movements, livelock: Livelock
) -> tuple[Variable, frozenset[int]] | None:
    """Return a real that is next to nothing, or not finite, on a few ranks alone, and those."""
    size, step = movements.program.launch.size, livelock.stuck_sum and livelock.stuck_sum[1]
    found = []
    for variable in movements.still_variables():
        if not all(is_real(value) or value == "nan" for value in variable.counts):
            continue
        numbers = [abs(number_in(value)) for value in variable.values]
        least = NEGLIGIBLE * max(filter(math.isfinite, numbers), default=0)
        pairs = zip(variable.ranks, numbers, strict=True)
        odd = frozenset(rank for rank, n in pairs if n < least or not math.isfinite(n))
        is_related = bool(step and step.lower() in variable.name.lower())
        others = variable.values_beside(odd)
        do_others_agree = len(others) > 1 and len(set(others)) == 1
        is_telling = is_related or (do_others_agree and not follows_rank(variable, size, False))
        if odd and 2 * len(odd) <= size and is_telling and variable.name != step:
            found.append((not is_related, variable, odd))
    return min(found, key=lambda entry: entry[0])[1:] if found else None


def _on_one_rank(loop: Loop, movement: Movement) -> Livelock | None:
    block, frame = loop.block, loop.frame
    still = {n: value for n in block.names if (value := movement.still_value(frame, n)) is not None}
    unread = [name for name in block.names if not movement.values(frame, name)]
    constants = [name for name in unread if name.lower() in _PURE or name.isupper()]
    is_whole = len(still) + len(constants) == len(block.names)
    sums = [(total, step) for total, step in block.increments if total in still]
    # A flag stays as it is until its loop ends, and so may a count of rare events.
    if "nan" in still.values() or not (sums or (is_whole and any(map(is_real, still.values())))):
        return None
    for total, step in sums:
        steps, before = movement.values(frame, step), number_in(still[total])
        if steps and all(is_real(each) and before + number_in(each) == before for each in steps):
            return Livelock(loop, movement.seconds, still, (total, step, steps[1]), is_whole)
    is_telling = any(map(is_real, still.values()))
    return Livelock(loop, movement.seconds, still, None, is_whole) if is_telling else None
