"""Finds the one rank whose calls broke the pattern of a training loop.

Two ranks that disagree look equally wrong. But a training job repeats itself, and its ranks run the
same code. So the culprit is the rank that did something else than in its own earlier rounds or, if
there are none, than all the other ranks.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.runtimes.torch.histories import ALL_TO_ALL, Histories
from hangscope.analysis.runtimes.torch.wording import group_name, line_of, message_text
from hangscope.model.capture import Communicator, IssuedCall
from hangscope.model.flight_recorder import KEPT_RECENT, KEPT_UNFINISHED

MAX_RANKS = 4096
CONVINCING_RUN = 3  # of calls that repeat earlier ones, where other ranks have departures too

# Whose sizes are compared, in turn. In many jobs they vary, and most of all in an all-to-all.
Sizes = Literal["none", "most", "all"]


class Step(NamedTuple):
    call: IssuedCall
    group: Communicator
    line: str

    @property
    def place(self) -> tuple[str, str]:
        return self.call.name, self.line

    def identity(self, sizes: Sizes) -> Hashable:
        has_size = sizes == "all" or (sizes == "most" and self.call.name not in ALL_TO_ALL)
        size = (self.call.elements, self.call.received, self.call.dtype) if has_size else None
        return self.place, self.group, self.call.peer, size


class Departure(NamedTuple):
    rank: int
    run: int  # how many calls before it repeated earlier ones
    expected: Step
    actual: Step
    times: int = 1  # how often that run of calls had come before
    reference: str = "its earlier rounds"


class Habits:
    def __init__(self, launch: Launch, histories: Histories) -> None:
        self._launch, self._histories = launch, histories

    def settle(self, fact: Fact) -> None:
        """Blame the rank that departed, in a deadlock where no majority shows who is wrong."""
        is_cycle = fact.kind == "messages" or fact.values.get("differ_in") == "order"
        if (fact.tied or is_cycle) and not fact.values.get("guard"):
            self.blame(fact)

    def blame(self, fact: Fact) -> None:
        """Make the rank that departed the only culprit, if it is one of the fact's ranks."""
        found = self._departure
        if found and found.rank in fact.culprits | ranks_of(fact.subjects):
            fact.culprits, fact.tied = frozenset([found.rank]), []
            fact.evidence = [*fact.evidence, _text(found)]
            if fact.values.get("differ_in") == "order":
                fact.values["alone"] = "side"

    @cached_property
    def _departure(self) -> Departure | None:
        if len(self._histories.by_rank) > MAX_RANKS:
            return None
        steps = {rank: self._steps(rank) for rank in self._histories.by_rank}
        for sizes in get_args(Sizes):
            own = [found for rank in steps for found in _departures(rank, steps[rank], sizes)]
            if outstanding := _outstanding(own):
                return None if _may_have_left_a_loop(outstanding, steps) else outstanding
        by_place = _unlike_the_others(steps, with_size=False)
        return by_place or _unlike_the_others(steps, with_size=True)

    def _steps(self, rank: int) -> list[Step]:
        """Return the rank's calls around its first unfinished one, where none is left out."""
        state, histories = self._launch.ranks[rank], self._histories.by_rank[rank]
        # Each backend has a recorder, and so an order, of its own.
        on_device = [
            history for history in histories if history.backend != "gloo" and history.calls
        ]
        steps = [
            Step(call, state.communicator(history.communicator), line_of(state, call))
            for history in on_device or histories
            for call in history.calls
            if call.order >= 0
        ]
        steps.sort(key=lambda step: step.call.order)
        edge = next((at for at, step in enumerate(steps) if not step.call.finished), len(steps))
        return steps[max(0, edge - KEPT_RECENT) : edge + KEPT_UNFINISHED]


def _departures(rank: int, steps: list[Step], sizes: Sizes) -> Iterator[Departure]:
    """Yield each call that never before followed the longest run of calls that led up to it."""
    letters: dict[Hashable, str] = {}  # as a string, the calls can be searched quickly
    text = "".join(letters.setdefault(s.identity(sizes), chr(len(letters))) for s in steps)
    run = 0
    for at in range(len(text)):
        if run and text[at - run : at + 1] not in text[:at]:
            earlier = text.rfind(text[at - run : at], 0, at - 1)
            times = text.count(text[at - run : at], 0, at - 1)
            yield Departure(rank, run, steps[earlier + run], steps[at], times)
        run += 1
        while run and text[at + 1 - run : at + 1] not in text[:at]:
            run -= 1


def _outstanding(departures: list[Departure]) -> Departure | None:
    """Return the departure that is one rank's alone, and far clearer than any other rank's."""
    by_place = defaultdict(list)
    for found in departures:
        by_place[found.expected.place].append(found)
    # Where several ranks turn off at one place, the program has come to another phase.
    lone = []
    for alike in by_place.values():
        clearest = max(alike, key=lambda found: found.run)
        if not _has_rival(clearest, alike):
            lone.append(clearest)
    best = max(lone, key=lambda found: found.run, default=None)
    if not best or _has_rival(best, lone):
        return None
    is_only = all(found.rank == best.rank for found in departures)
    return best if (is_only and best.times > 1) or best.run >= CONVINCING_RUN else None


def _may_have_left_a_loop(found: Departure, steps: dict[int, list[Step]]) -> bool:
    """Return whether the rank may be the one that is right, and its only partner overran a loop."""
    first = next(step for step in steps[found.rank] if step.place == found.actual.place)
    others = (its_steps for rank, its_steps in steps.items() if rank != found.rank)
    witnesses = sum(any(step.place == found.expected.place for step in its) for its in others)
    has_come_back = any(
        step.call.order > first.call.order and step.place == found.expected.place
        for step in steps[found.rank]
    )
    return first is found.actual and witnesses < 2 and not has_come_back


def _has_rival(best: Departure, others: list[Departure]) -> bool:
    return any(other.rank != best.rank and 2 * other.run > best.run for other in others)


def _unlike_the_others(steps: dict[int, list[Step]], with_size: bool) -> Departure | None:
    """Return where one rank alone went from a collective to another than the rest, if one did."""
    following: dict[Hashable, dict[Hashable, dict[int, Step]]]
    following = defaultdict(lambda: defaultdict(dict))
    for rank, its_steps in steps.items():
        collectives = (step for step in its_steps if step.call.sequence is not None and step.line)
        for first, second in pairwise(collectives):
            size = second.call.elements if with_size else None
            following[first.place][second.place, size][rank] = second
    found: dict[int, Departure] = {}
    for ways in following.values():
        usual = max(ways.values(), key=len)
        for rank, step in (next(iter(way.items())) for way in ways.values() if len(way) == 1):
            if len(usual.keys() - {rank}) > 1:
                expected = next(iter(usual.values()))
                found.setdefault(
                    rank, Departure(rank, 1, expected, step, reference="the other ranks")
                )
    return found.popitem()[1] if len(found) == 1 else None


def _text(found: Departure) -> str:
    actual, expected = _step_text(found.actual), _step_text(found.expected)
    if actual == expected:
        actual += f" with {found.actual.call.elements} {found.actual.call.dtype}"
        expected = f"{found.expected.call.elements} {found.expected.call.dtype}"
    change = f"it issued {actual} in place of {expected}"
    return f"only rank {found.rank} differs from {found.reference}: {change}"


def _step_text(step: Step) -> str:
    is_message = step.call.sequence is None
    what = (
        message_text(step.call) if is_message else f"{step.call.name} on {group_name(step.group)}"
    )
    return f"{what} at {step.line}" if step.line else what
