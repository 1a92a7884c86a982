"""A loop that some ranks are still in and the others have left, and what it says of blame."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import WORKING, ProcessState, ranks_of
from hangscope.analysis.job.wording import name_ranks
from hangscope.analysis.program.divergence import Path, shared_depth
from hangscope.analysis.program.program import Program
from hangscope.analysis.program.variables import Held, Variable, innermost_scopes, readings_by_node
from hangscope.model.capture import Block, Frame

ALLREDUCE = "MPI_Allreduce"
_Test = tuple[str, str]  # a variable, and the place of the loop whose exit test uses it


class SplitLoop(NamedTuple):
    frame: Frame  # of the ranks that are in it
    block: Block
    inside: frozenset[int]
    past: frozenset[int]

    @property
    def place(self) -> str:
        return _place_of(self.frame, self.block)


def split_loop(program: Program, paths: dict[Path, list[int]]) -> SplitLoop | None:
    """Return the loop in which some of the paths are at one call, if all the others lie after
    it."""
    for path, ranks in list(paths.items())[:2]:
        others = [other for other in paths if other is not path]
        loops = {_loop_left_by(program, path, other) for other in others}
        if len(loops) == 1 and (found := loops.pop()):
            past = frozenset(rank for other in others for rank in paths[other])
            return SplitLoop(*found, frozenset(ranks), past)
    return None


def _loop_left_by(program: Program, path: Path, other: Path) -> tuple[Frame, Block] | None:
    source, depth = program.source, shared_depth(path, other)
    if depth >= min(len(path), len(other)):
        return None
    ours, theirs = path[depth], other[depth]
    is_later = (theirs.line or 0) > (ours.line or 0)
    if (ours.file, ours.function) != (theirs.file, theirs.function) or not is_later:
        return None
    if any(source.blocks(frame) is None for frame in path[depth:]):
        return None
    shared = [b for b in source.blocks(ours) or () if b.first <= (theirs.line or 0) <= b.last]
    own = [(f, b) for f, b in source.blocks_along(path[depth:]) if f is not ours or b not in shared]
    # Under a branch of their own, that may be why they are alone in the call.
    if not own or any(block.kind == "branch" for _, block in own):
        return None
    around = (*shared, *(block for _, block in source.blocks_along(path[:depth])))
    for frame, loop in reversed(own):
        # Within an outer loop, a later line may belong to an earlier round.
        tested = program.variables.named(frame, loop.names)
        if all(b.kind != "loop" for b in around) or any("nan" in v.counts for v in tested):
            return frame, loop
    return None


def odd_side(program: Program, loop: SplitLoop) -> tuple[frozenset[int], Variable] | None:
    """Return the side that stands out in a loop, and the variable that shows it.

    A rank that lags behind shows nothing, because it may only be waiting."""
    block = loop.block
    inside, past = loop.inside, loop.past
    names = (*block.names, *block.counters)
    for variable in program.variables.named(loop.frame, names):
        ours, theirs = _count_on(variable, inside), _count_on(variable, past)
        if ours is None or theirs is None or theirs <= 0:
            continue
        # A counted loop leaves its index one beyond the last round that was run.
        goes_further = ours > theirs or (ours == theirs and variable.name == block.index)
        if goes_further and len(inside) != len(past):
            return min(inside, past, key=len), variable
    return None


def _count_on(variable: Variable, ranks: frozenset[int]) -> int | None:
    """Return the whole number that a variable holds on all these ranks, if they agree on one."""
    values = variable.values_on(ranks)
    if len(values) != 1 or not variable.was_read_on(ranks):
        return None
    (value,) = values
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 20 else None


def nan_loop_facts(program: Program) -> Iterator[Fact]:
    """Yield a fact for ranks at work in a loop whose exit test had a NaN throughout the window."""
    if not program.source or not program.launch.capture.window:
        return
    working = program.launch.states_of(program.launch.ranks_that_are(*WORKING))
    lasting: dict[_Test, list[ProcessState]] = {}
    readings = (reading for _, on_node in readings_by_node(working) for reading in on_node)
    for state, held, earlier in readings:
        tests = _nan_tests(program, state, held)
        if tests and (state.lead.thread.changes or earlier):
            before = _nan_tests(program, state, earlier)
            tests = [test for test in tests if test in before]
        if tests:
            lasting.setdefault(tests[0], []).append(state)
    for (name, loop), states in lasting.items():
        ranks = ranks_of(states)
        evidence = [f"{name} was NaN on {name_ranks(ranks)} both before and after the window"]
        sharing = _ranks_that_share(program, name, states[0], working) - ranks
        if sharing:
            evidence.append(f"the same {ALLREDUCE} gives it to {name_ranks(sharing)}")
        values = {"reason": "nan", "variable": name, "loop_location": loop}
        yield Fact("delay", states, ranks | sharing, evidence, values, blame_is_certain=True)


def _ranks_that_share(
    program: Program, name: str, first: ProcessState, working: list[ProcessState]
) -> frozenset[int]:
    """Return the ranks that get a variable from the same MPI_Allreduce as `first`.

    Within a reduction its result holds a partial sum, so one sample can miss the NaN."""
    lead = first.lead
    line = program.source.line(lead.site.location) or ""
    if lead.doing != ALLREDUCE or not _is_result(name, line):
        return frozenset()
    beside = (state for state in working if state.lead.site.location == lead.site.location)
    return ranks_of(state for state in beside if state.lead.group == lead.group)


def _is_result(name: str, line: str) -> bool:
    second_argument = rf"allreduce\s*\([^,]*,\s*&?{re.escape(name)}\s*,"
    return bool(re.search(second_argument, line, re.IGNORECASE))


def _nan_tests(program: Program, state: ProcessState, held: Held) -> list[_Test]:
    """Return each variable that is NaN and that a loop around its frame's line tests."""
    if not any("nan" in variables.values for variables in held):
        return []
    return [
        (name, _place_of(scope.frame, block))
        for depth, scope in innermost_scopes(state.node, held)
        for block in program.source.blocks(scope.frame) or ()
        for name, value in zip(scope.names, held[depth].values, strict=True)
        if block.kind == "loop" and value == "nan" and name in block.names
    ]


def _place_of(frame: Frame, block: Block) -> str:
    return place(Frame(file=frame.file, line=block.first))
