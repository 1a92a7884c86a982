"""The histories of a launch's ranks, with their calls numbered alike on every rank."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import field_of_each, library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.recorded.alignment import KIND_BITS, KIND_MASK
from hangscope.model.calls import FINALIZE, meaning_of
from hangscope.model.capture import (
    CallHistory,
    CollectiveHistory,
    Communicator,
    Frame,
    RecordedCall,
    Stack,
)
from hangscope.model.frames.user_code import is_installed, is_system, is_users_source
from hangscope.model.ranksets import unfold
from hangscope.model.recording.collective_order import ROOT_BITS, ROOT_MASK, unpack_order

MAX_DIFFERENT_LOGS = 64  # on one communicator, since each is unpacked


class Line(NamedTuple):
    """A place that makes a call."""

    name: str
    path: Stack  # the program's frames, innermost first


@dataclass(eq=False)
class Log:
    """The collectives that some ranks have each begun on one communicator."""

    ranks: frozenset[int]
    count: int
    calls: list[int]  # the latest, and then MPI_Finalize if the ranks are in it
    start: int  # how many came before those
    totals: dict[int, RecordedCall]  # by the number of a line
    is_inside: bool  # its ranks wait in the last one

    @property
    def completed(self) -> int:
        return self.count - self.is_inside

    def total_of(self, line: int) -> int:
        return (self.totals[line].count or 0) if line in self.totals else 0

    def since(self, start: int) -> list[int]:
        return self.calls[start - self.start :]

    def call_at(self, number: int) -> int | None:
        """Return the call with a number that counts from 1, if it is held."""
        at = number - 1 - self.start
        return self.calls[at] if 0 <= at < len(self.calls) else None


class Histories:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.lines: list[Line] = []
        self._numbers: dict[Hashable, int] = {}
        self._names: dict[str, int] = {}
        self._logs: dict[Hashable, list[Log]] = {}

    @cached_property
    def recorded(self) -> frozenset[int]:
        """The ranks that have a history."""
        return frozenset(
            state.rank or 0
            for alike in self.launch.equivalents
            for state, history in zip(alike, field_of_each(alike, "history"), strict=True)
            if history
        )

    def of(self, rank: int) -> CallHistory:
        return library_of(self.launch.ranks.get(rank)).history or CallHistory()

    def path_of(self, rank: int, call: RecordedCall) -> Stack:
        stacks = self.launch.ranks[rank].node.stacks
        return () if call.stack is None else _own_frames(stacks[call.stack])

    def group_of(self, rank: int, call: RecordedCall) -> Communicator:
        return self.launch.ranks[rank].communicator(call.communicator)

    def line_of(self, call: int) -> Line:
        return self.lines[call >> KIND_BITS]

    def logs_on(self, group: Communicator) -> list[Log]:
        """Return the logs of all the members, the commonest first, or none if any is not known."""
        key = group.members, group.context
        if key not in self._logs:
            self._logs[key] = self._read_logs(group)
        return self._logs[key]

    def _read_logs(self, group: Communicator) -> list[Log]:
        members = unfold(group.members or "")
        if not members or group.context is None or not members <= self.recorded:
            return []
        alike: dict[Hashable, list[int]] = {}
        found, in_other_languages = {}, set()
        for state in self.launch.states_of(members):
            rank = state.rank or 0
            by_language = self._histories_on(state, group)
            if not by_language or state.lead.thread.changes:  # it has moved since it was read
                return []
            own, *others = by_language
            in_other_languages.add(sum(other.count for other in others))
            lines = tuple(self._number(s.name, self.path_of(rank, s)) for s in own.sites)
            is_inside = state.lead.meaning.is_collective and is_same(state.lead.group, group)
            key = own.count, own.latest, lines, is_inside, state.lead.meaning.leaving
            alike.setdefault(key, []).append(rank)
            found[key] = own, lines, is_inside, state
        if len(alike) > MAX_DIFFERENT_LOGS or len(in_other_languages) > 1:
            return []
        logs = [self._log(frozenset(alike[key]), *parts) for key, parts in found.items()]
        whole = [log for log in logs if log]
        return sorted(whole, key=lambda log: -len(log.ranks)) if whole == logs else []

    def _histories_on(self, state: ProcessState, group: Communicator) -> list[CollectiveHistory]:
        """Return the longest first. Under Open MPI, C and Fortran each have their own."""
        history = self.of(state.rank or 0)
        groups = [(state.communicator(each.communicator), each) for each in history.collectives]
        found = [each for theirs, each in groups if is_same(theirs, group)]
        is_complete = history.has_all_collectives and all(g.context is not None for g, _ in groups)
        if not found and is_complete:
            return [CollectiveHistory(0, 0)]
        return sorted(found, key=lambda each: -each.count)

    def _log(
        self,
        ranks: frozenset[int],
        history: CollectiveHistory,
        lines: tuple[int, ...],
        is_inside: bool,
        state: ProcessState,
    ) -> Log | None:
        """Return None unless the history is whole, and ends in the call that the ranks are in."""
        order = unpack_order(history.latest)
        words, names = set(order), [site.name for site in history.sites]
        if any(word >> ROOT_BITS >= len(lines) for word in words) or len(order) > history.count:
            return None
        if not all(name.startswith("MPI_") for name in names) or (history.count and not order):
            return None
        if is_inside and (not order or names[order[-1] >> ROOT_BITS] != state.lead.doing):
            return None
        numbered = {word: self._call(lines[word >> ROOT_BITS], word & ROOT_MASK) for word in words}
        calls = list(map(numbered.__getitem__, order))
        if state.lead.meaning.leaving:
            calls.append(self._call(self._number(FINALIZE, ()), 0))
        totals = dict(zip(lines, history.sites, strict=True))
        if len(totals) < len(lines):  # the compiler has made two calls of one line
            totals = _joined_totals(lines, history.sites)
        return Log(ranks, history.count, calls, history.count - len(order), totals, is_inside)

    def _call(self, line: int, root: int) -> int:
        name = self._names.setdefault(self.lines[line].name, len(self._names))
        return line << KIND_BITS | (name << ROOT_BITS | root) & KIND_MASK

    def _number(self, name: str, path: Stack) -> int:
        key = name, tuple(map(identity_of, path))
        if key not in self._numbers:
            self._numbers[key] = len(self.lines)
            self.lines.append(Line(name, path))
        return self._numbers[key]


def is_same(ours: Communicator, theirs: Communicator) -> bool:
    is_read = ours.context is not None
    return is_read and (ours.members, ours.context) == (theirs.members, theirs.context)


def identity_of(frame: Frame) -> Hashable:
    return (frame.file, frame.line) if frame.line else (frame.module, frame.offset)


def starts_request(name: str) -> bool:
    return meaning_of(name).blocking_form is not None


@cache
def _own_frames(stack: Stack) -> Stack:
    """Return the frames that say which line of the program made a call, with the user's first."""
    outside_system = tuple(frame for frame in stack if not frame.module or not is_system(frame))
    for is_own in (is_users_source, lambda frame: not is_installed(frame)):
        if own := tuple(filter(is_own, outside_system)):
            return own + tuple(frame for frame in outside_system if frame not in own)
    return outside_system


def _joined_totals(
    lines: tuple[int, ...], sites: tuple[RecordedCall, ...]
) -> dict[int, RecordedCall]:
    totals: dict[int, RecordedCall] = {}
    for line, site in zip(lines, sites, strict=True):
        other = totals.get(line)
        if other and other.count and site.count:
            site = RecordedCall(site.name, count=other.count + site.count, first=other.first)
        totals[line] = site
    return totals
