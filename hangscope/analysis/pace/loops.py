"""The loops that a rank is in: which of them was seen to go round, and how fast."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangscope.analysis.diagnosis import Rate
from hangscope.analysis.job.states import Status
from hangscope.analysis.pace.readings import Movement, Movements, function_of, is_real, number_in
from hangscope.analysis.program.source import Source
from hangscope.model.capture import Block, Frame, Profile
from hangscope.model.frames.user_code import is_fortran

MAX_RANKS_FOR_A_RATE = 8
ALIKE = 0.3


class Loop(NamedTuple):
    frame: Frame  # of its function, at the loop's first line
    block: Block

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.frame.file or '')}:{self.block.first}"


def loops_along(source: Source, path: Iterable[Frame]) -> Iterator[Loop | None]:
    """Yield the loops around a path, outermost first, and None for a frame with unknown source."""
    for frame in path:
        blocks = source.blocks(frame)
        # gfortran calls the main program from a function that has no source of its own.
        if blocks is None and not (is_fortran(frame) and frame.function == "main"):
            yield None
        for block in reversed(blocks or ()):
            if block.kind == "loop":
                yield Loop(Frame(frame.function, frame.file, block.first), block)


def outermost_loop_seen_round(
    source: Source, movement: Movement, profile: Profile | None
) -> Loop | None:
    """Return the loop, inside no other, in which a rank came back to a line.

    Values that stand still prove nothing without this, since one round may outlast the window."""
    state = movement.state
    paths = [state.node.stacks[index][::-1] for index in (profile.revisited if profile else ())]
    lead, location = state.lead, state.lead.site.location
    # A library may make many calls from one line of the program's.
    has_ended_call = (
        lead.status == Status.COMMUNICATING and lead.thread.changes and not lead.site.via
    )
    if has_ended_call and location and movement.first.frames.get(function_of(location)) == location:
        paths.append(lead.site.path)
    for path in paths:
        loops = list(loops_along(source, path))
        if len(loops) == 1 and loops[0]:
            return loops[0]
    return None


def rate_of(movements: Movements) -> Rate | None:
    """Return the counter of the outermost loop that moved, if a few ranks agree on which it is."""
    states = list(movements.program.launch.ranks.values())[:MAX_RANKS_FOR_A_RATE]
    found = (_rate_on(movements.program.source, movement) for movement in movements.of(states))
    rates = [rate for rate in found if rate]
    if len({(rate.name, rate.loop) for rate in rates}) != 1:
        return None
    # One rank's value may have been misread, so more than half of them must go at about one rate.
    middle = sorted(rates, key=lambda rate: rate.per_second)[len(rates) // 2]
    alike = sum(math.isclose(r.per_second, middle.per_second, rel_tol=ALIKE) for r in rates)
    return middle if 2 * alike > len(rates) and 2 * len(rates) >= len(states) else None


def _rate_on(source: Source, movement: Movement) -> Rate | None:
    loops = list(loops_along(source, movement.state.lead.site.path))
    earlier = list(loops_along(source, reversed(movement.first.frames.values())))
    for depth, loop in enumerate(loops):
        if not loop or loop not in earlier or movement.seconds <= 0:
            return None
        inner = filter(None, (*loops[depth + 1 :], *earlier[earlier.index(loop) + 1 :]))
        of_inner = {
            n for i in inner if i.frame.function == loop.frame.function for n in i.block.names
        }
        block = loop.block
        counters = [name for name in block.counters if name not in of_inner]
        values = {n: v for n in (*block.names, *counters) if (v := movement.values(loop.frame, n))}
        # Whole numbers count best. The real in a loop's test is its time, if it is added to.
        summed = [name for name, _ in block.increments]
        for name in sorted(values, key=lambda name: is_real(values[name][1])):
            first, last = values[name]
            growth = number_in(last) - number_in(first)
            if growth > 0 and (not is_real(last) or name in summed):
                return Rate(name, last, float(f"{growth / movement.seconds:.3g}"), loop.place)
        # Each round of this loop starts the counters inside it afresh.
        counts = any(name in values for name in (block.index, *block.counters, *block.names[:1]))
        if not counts or any(first != last for first, last in values.values()):
            return None
    return None
