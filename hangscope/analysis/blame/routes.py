"""The calls that lie behind and ahead of a rank in its source, judged with its own variables."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from hangscope.analysis.blame.expressions import Number, name_of, ranks_singled_out, value_of
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ThreadState
from hangscope.analysis.program.divergence import shared_depth
from hangscope.analysis.program.source import Source
from hangscope.analysis.program.variables import innermost_scopes, readings_by_node
from hangscope.model.calls import Meaning, meaning_of
from hangscope.model.capture import Block, Frame, SourceCall, Stack

MAX_RANKS = 128  # whose routes are worked out; the others' stay unknown
Argument = int | Literal["any"] | None
Values = Mapping[str, Number]


class Step(NamedTuple):
    """One call of the source, as one rank makes it. What could not be evaluated is None."""

    call: SourceCall
    frames: Stack  # the rank's own, from the outermost to the one whose function has the call
    is_taken: bool | None  # whether its guards let this rank make it
    peer: Argument  # or the root
    tag: Argument
    group: str | None  # as the source spells it

    @property
    def meaning(self) -> Meaning:
        """That of the call's blocking form."""
        return meaning_of(meaning_of(self.call.name).blocking_form or self.call.name)

    @property
    def place(self) -> str:
        return place(Frame(file=self.frames[-1].file, line=self.call.line))

    @property
    def path(self) -> Stack:
        """The frames that a rank has while it is in this call."""
        last = self.frames[-1]
        return (*self.frames[:-1], Frame(last.function, last.file, self.call.line))

    def leads_to(self, path: Stack) -> bool:
        """Say whether a rank with this path is in the statement that makes the call."""
        depth = len(self.frames) - 1
        if depth >= len(path) or shared_depth(self.frames, path) < depth:
            return False
        ours, theirs = self.frames[depth], path[depth]
        return ours.file == theirs.file and self.call.line <= (theirs.line or 0) <= self.call.last


class RankGuard(NamedTuple):
    """A branch above a call whose condition names some ranks, as `if rank == 0` does."""

    place: str
    text: str  # of its line; empty in a public copy
    ranks: frozenset[int]


class Routes:
    """The routes of the ranks of one launch. Each is worked out when it is first asked for."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._values: dict[int, list[Values]] = {}
        self._steps: dict[tuple[int, bool], list[Step]] = {}

    @cached_property
    def _source(self) -> Source:
        return Source(self._launch.capture)

    def of(self, rank: int, in_any_round: bool = False) -> list[Step]:
        """Return a rank's steps in the order of the source.

        With `in_any_round`, the variables of the loops that the rank is in count as unknown.
        """
        if not self._values_of(rank):
            return []
        if (rank, in_any_round) not in self._steps:
            self._steps[rank, in_any_round] = list(self._steps_from(rank, 0, in_any_round))
        return self._steps[rank, in_any_round]

    def later(self, rank: int) -> list[Step]:
        """Return the steps that a rank may still take, short of going round a loop."""
        return [s for s in self.of(rank) if s.call.order == "later" and s.is_taken is not False]

    def rounds_ahead(self, rank: int, other: int) -> Number | None:
        """Return how far a rank is ahead of another in the loops that both are in, if known."""
        ours, theirs = self._values_of(rank), self._values_of(other)
        if not ours or not theirs:
            return None
        for depth, loop in self._shared_loops(rank, other):
            counter = _counter_of(loop)
            if counter not in ours[depth] or counter not in theirs[depth]:
                return None
            if difference := ours[depth][counter] - theirs[depth][counter]:
                return difference
        return 0

    def has_own_loop(self, rank: int, other: int) -> bool:
        """Say whether the source shows a rank in a loop that another rank is not in."""
        loops = sum(len(self._loops(frame)) for frame in self._launch.ranks[rank].lead.site.path)
        return loops > len(list(self._shared_loops(rank, other)))

    def share_a_loop(self, rank: int, other: int) -> bool:
        return any(self._shared_loops(rank, other))

    def _shared_loops(self, rank: int, other: int) -> Iterator[tuple[int, Block]]:
        """Yield the loops that two ranks are both in, outermost first, with their depths."""
        ours, theirs = (self._launch.ranks[each].lead.site.path for each in (rank, other))
        for depth in range(min(shared_depth(ours, theirs) + 1, len(ours), len(theirs))):
            shared = (
                loop for loop in self._loops(ours[depth]) if loop in self._loops(theirs[depth])
            )
            yield from ((depth, loop) for loop in reversed(list(shared)))

    def has_come_through(self, rank: int, path: Stack) -> bool:
        """Say whether a rank cannot have got to where it is without passing a path's line."""
        return self._source.has_come_through(self._launch.ranks[rank].lead.site.path, path)

    def has_left_the_program(self, rank: int) -> bool:
        """Say whether a rank shuts down with no frame of the user's, as mpi4py's do at exit."""
        state = self._launch.ranks.get(rank)
        return bool(state and state.lead.meaning.leaving and not self._values_of(rank))

    def would_reach(self, rank: int, path: Stack) -> bool | None:
        """Say whether the branches around a path let a rank through, judged by its number alone."""
        if not path or any(self._source.blocks(frame) is None for frame in path):
            return None
        given = {"RANK": rank, "SIZE": self._launch.size}
        blocks = (block for _, block in self._source.blocks_along(path))
        tests = [_has_fixed_count(block) or value_of(block.condition, given) for block in blocks]
        return False if 0 in tests else None if None in tests else True

    def may_communicate(self, path: Stack) -> bool | None:
        """Say whether the functions of a path have any communication call. None without source."""
        excerpts = [self._source.excerpt(frame) for frame in path]
        if any(excerpt and excerpt.calls for excerpt in excerpts):
            return True
        return False if path and all(self._source.blocks(f) is not None for f in path) else None

    def is_in_a_loop(self, rank: int) -> bool | None:
        """Say whether a rank's call lies in a loop, by the source or else by the machine code."""
        lead = self._launch.ranks[rank].lead
        blocks = [self._source.blocks(frame) for frame in lead.site.path]
        if blocks and None not in blocks:
            return any(map(self._loops, lead.site.path))
        return lead.call.in_loop if lead.call else None

    def rank_guard(self, path: Stack, outside: Stack) -> RankGuard | None:
        """Return the nearest such guard around a path that does not hold the path `outside`."""
        depth = shared_depth(path, outside)
        for frame, block in self._source.blocks_along(path[depth:]):
            other = outside[depth] if frame is path[depth] and depth < len(outside) else Frame()
            is_shared = other.file == frame.file and block.first <= (other.line or 0) <= block.last
            if not is_shared and block.tests and (ranks := ranks_singled_out(block.condition)):
                excerpt, line = self._source.excerpt(frame), block.tests[-1]
                text = dict(excerpt.text if excerpt else ()).get(line, "").strip()
                return RankGuard(place(Frame(file=frame.file, line=line)), text, ranks)
        return None

    def _loops(self, frame: Frame) -> list[Block]:
        return [block for block in self._source.blocks(frame) or () if block.kind == "loop"]

    def _values_of(self, rank: int) -> list[Values]:
        """Return the known variables of each frame of a rank's path, or nothing without source."""
        state = self._launch.ranks.get(rank)
        if state and rank not in self._values and len(self._values) < MAX_RANKS:
            path = state.lead.site.path
            has_source = any(self._source.blocks(frame) is not None for frame in path)
            if has_source and not self._is_on_a_wrong_line(state.lead):
                given = {"RANK": rank, "SIZE": self._launch.size}
                read = dict(self._variables(state))
                self._values[rank] = [read.get((f.file, f.line), {}) | given for f in path]
        return self._values.get(rank, [])

    def _is_on_a_wrong_line(self, thread: ThreadState) -> bool:
        """Say whether a thread's call is elsewhere in its function than the debug info has it."""
        excerpt = self._source.excerpt(thread.site.path[-1])
        calls = [c for c in (excerpt.calls if excerpt else ()) if c.name == thread.doing]
        return bool(calls) and not thread.site.via and all(call.order != "here" for call in calls)

    def _is_caller_misplaced(self, path: Stack, depth: int) -> bool:
        """Say whether a caller's line does not lead to the call that the rank is in."""
        caller, innermost = (self._source.excerpt(path[at]) for at in (depth, -1))
        if not caller or not innermost or caller.file != innermost.file:
            return False
        ours, its = ({c.name for c in e.calls if c.order == "here"} for e in (caller, innermost))
        return not its <= ours

    def _variables(self, state: ProcessState) -> Iterator[tuple[object, dict[str, Number]]]:
        for node, ((_, held, _),) in readings_by_node([state]):
            for depth, scope in innermost_scopes(node, held):
                excerpt, numbers = self._source.excerpt(scope.frame), dict[str, Number]()
                for name, text in zip(scope.names, held[depth].values, strict=True):
                    if text and excerpt and name not in excerpt.unset:
                        with contextlib.suppress(ValueError):
                            numbers[name] = _number(text)
                yield (scope.frame.file, scope.frame.line), numbers

    def _steps_from(self, rank: int, depth: int, in_any_round: bool) -> Iterator[Step]:
        path, values = self._launch.ranks[rank].lead.site.path, self._values[rank][depth]
        excerpt = self._source.excerpt(path[depth])
        calls = excerpt.calls if excerpt and not excerpt.is_newer else ()
        if in_any_round and any(map(self._loops, path[: depth + 1])):
            values = {name: values[name] for name in ("RANK", "SIZE")}
        if self._is_caller_misplaced(path, depth):
            calls = ()
        steps = [_step(call, path[: depth + 1], values) for call in calls]
        yield from (step for step in steps if step.call.order in ("earlier", "other arm"))
        if depth + 1 < len(path):
            yield from self._steps_from(rank, depth + 1, in_any_round)
        else:
            yield from (step for step in steps if step.call.order == "here")
        yield from (step for step in steps if step.call.order == "later")


def _step(call: SourceCall, frames: Stack, values: Values) -> Step:
    tests = [value_of(guard.condition, values) for guard in call.guards]
    is_excluded = call.order == "other arm" or any(test == 0 for test in tests)
    is_taken = False if is_excluded else None if None in tests else True
    peer, tag = (_argument(expression, values) for expression in (call.peer, call.tag))
    return Step(call, frames, is_taken, peer, tag, name_of(call.group, values))


def _argument(expression: str | None, values: Values) -> Argument:
    value = value_of(expression, values)
    return "any" if expression == "ANY" else value if isinstance(value, int) else None


def _number(text: str) -> Number:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _has_fixed_count(block: Block) -> bool:
    """Say whether a block is a counted loop whose only test names no variable but its counter."""
    is_counted = block.kind == "loop" and (block.index or "range" in block.names)
    return bool(is_counted) and len(block.tests) == len({*block.names} - {"range"}) == 1


def _counter_of(loop: Block) -> str:
    tested = [name for name in loop.counters if name in loop.names]
    return loop.index or next(iter([*tested, *loop.counters, *loop.names]), "")
