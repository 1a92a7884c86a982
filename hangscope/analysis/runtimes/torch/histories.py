"""Comparing what the members of each process group have issued."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import Communicator, Frame, GroupHistory, IssuedCall
from hangscope.model.ranksets import unfold

# Where the members' inputs must be alike. The others take lists that may differ between members.
_SAME_INPUT = (
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather_into_tensor",
    "reduce_scatter_tensor",
)
_BYTES = {"Byte": 1, "Char": 1, "Bool": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4}
_BYTES |= {"Float": 4, "Long": 8, "Double": 8, "ComplexFloat": 8, "ComplexDouble": 16}


class Form(NamedTuple):
    """What the members of one collective must agree on. None where it is free, or was not read."""

    name: str
    elements: int | None = None
    dtype: str | None = None
    root: int | None = None

    def difference(self, other: "Form") -> str | None:
        for what, ours, theirs in zip(("call", "size", "size", "root"), self, other, strict=True):
            if ours != theirs and None not in (ours, theirs):
                return what
        return None


class Attendance(NamedTuple):
    """How the members of a group stand to its collective of one number."""

    issued: dict[Form, dict[int, IssuedCall]]  # by rank; the unfinished and the recent
    absent: frozenset[int]  # have not got as far
    unknown: frozenset[int]


def histories_of(state: ProcessState) -> tuple[GroupHistory, ...]:
    """None of a rank that torch numbers otherwise than the job does."""
    torch = state.model.torch
    return torch.groups if torch and torch.rank == state.rank else ()


def unfinished(history: GroupHistory) -> list[IssuedCall]:
    return [call for call in history.calls if not call.finished]


def size_of(call: IssuedCall) -> int | None:
    each = _BYTES.get(call.dtype or "")
    return call.elements * each if each and call.elements is not None else None


def issuing_line(state: ProcessState, call: IssuedCall) -> Frame | None:
    """The innermost frame of the program's own, or else of a framework on top of torch."""
    stack = () if call.stack is None else state.node.stacks[call.stack]
    outside = [f for f in stack if "/torch/" not in (f.file or "") and f.line]
    own = (
        f for f in outside if not any(p in (f.file or "") for p in ("-packages/", "/lib/python"))
    )
    return next(own, next(iter(outside), None))


class Histories:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._by_group: dict[Communicator, dict[int, GroupHistory]] = defaultdict(dict)
        self._attendance: dict[tuple[Communicator, int], Attendance] = {}
        for rank, state in launch.ranks.items():
            for history in histories_of(state):
                self._by_group[state.communicator(history.communicator)][rank] = history

    def of(self, group: Communicator) -> dict[int, GroupHistory]:
        """By rank."""
        return self._by_group.get(group, {})

    def attendance(self, group: Communicator, sequence: int) -> Attendance:
        if (group, sequence) not in self._attendance:
            histories = self.of(group)
            read = {rank: h.issued for rank, h in histories.items() if h.issued is not None}
            issued: dict[Form, dict[int, IssuedCall]] = defaultdict(dict)
            for rank, call in self.calls(group, sequence):
                issued[self.form(rank, group, call)][rank] = call
            absent = frozenset(rank for rank, last in read.items() if last < sequence)
            members = unfold(group.members) if group.members else frozenset(histories)
            self._attendance[group, sequence] = Attendance(issued, absent, members - read.keys())
        return self._attendance[group, sequence]

    def calls(self, group: Communicator, sequence: int) -> Iterator[tuple[int, IssuedCall]]:
        """Each member's collective of that number. A batch is known by its first."""
        for rank, history in self.of(group).items():
            call = next((c for c in history.calls if c.sequence == sequence), None)
            torch = self._launch.ranks[rank].model.torch
            # A recorder that is being written to may have been copied torn.
            if call and torch and not torch.advanced:
                yield rank, call

    def form(self, rank: int, group: Communicator, call: IssuedCall) -> Form:
        lead = self._launch.ranks[rank].lead
        is_current = lead.call and lead.group == group and lead.call.sequence == call.sequence
        root = lead.call.root if lead.call and is_current else None
        if call.name.removeprefix("dist.") in _SAME_INPUT:
            return Form(call.name, call.elements, call.dtype, root)
        return Form(call.name, root=root)
