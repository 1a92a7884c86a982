"""Compares what the members of each process group have issued."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import Communicator, Frame, GroupHistory, IssuedCall
from hangscope.model.ranksets import unfold

UNNAMED = "collective"  # one that was counted, but not recorded
FROM_ROOT = ("dist.broadcast", "dist.scatter")
ROOTED = (*FROM_ROOT, "dist.reduce", "dist.gather")
ALL_TO_ALL = ("dist.all_to_all", "dist.all_to_all_single")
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
        """Return `call`, `size` or `root` for the first thing in which two are known to differ."""
        if UNNAMED in (self.name, other.name):
            return None
        for what, ours, theirs in zip(("call", "size", "size", "root"), self, other, strict=True):
            if ours != theirs and None not in (ours, theirs):
                return what
        return None


class Attendance(NamedTuple):
    """How the members of a group stand to its collective of one number."""

    issued: dict[Form, dict[int, IssuedCall]]  # by rank; the unfinished and the recent
    absent: frozenset[int]  # have not got as far
    unknown: frozenset[int]
    past: frozenset[int]  # were seen to have finished it


class Counterpart(NamedTuple):
    """The receive that faces a send, or the send that faces a receive."""

    status: Literal["unread", "absent", "unfinished", "finished"]
    call: IssuedCall | None = None
    is_exact: bool = False  # found by its number, and not as the first one that is unfinished


def histories_of(state: ProcessState) -> tuple[GroupHistory, ...]:
    """Return the rank's histories, or none if torch numbers it otherwise than the job does."""
    torch = state.model.torch
    return torch.groups if torch and torch.rank == state.rank else ()


def unfinished(history: GroupHistory) -> list[IssuedCall]:
    return [call for call in history.calls if not call.finished]


def launch_of(call: IssuedCall) -> int:
    """Return a number that the calls of one batch share, and no other call of the rank has."""
    return call.order if call.batch is None else call.batch


def size_of(call: IssuedCall) -> int | None:
    """Return the size of a call's input in bytes."""
    each = _BYTES.get(call.dtype or "")
    return call.elements * each if each and call.elements is not None else None


def issuing_line(state: ProcessState, call: IssuedCall) -> Frame | None:
    """Return the innermost frame of the program's own, or else of a framework on top of torch."""
    stack = () if call.stack is None else state.node.stacks[call.stack]
    outside = [f for f in stack if "/torch/" not in (f.file or "") and f.line]
    own = (
        f for f in outside if not any(p in (f.file or "") for p in ("-packages/", "/lib/python"))
    )
    return next(own, next(iter(outside), None))


class Histories:
    def __init__(self, launch: Launch, by_rank: Mapping[int, Sequence[GroupHistory]]) -> None:
        self._launch, self.by_rank = launch, by_rank
        self._by_group: dict[Communicator, dict[int, GroupHistory]] = defaultdict(dict)
        self._attendance: dict[tuple[Communicator, int], Attendance] = {}
        for rank, histories in by_rank.items():
            for history in histories:
                group = launch.ranks[rank].communicator(history.communicator)
                self._by_group[group][rank] = history
        self.groups = list(self._by_group)
        self._issued_by_all = {
            group: min((h.issued for h in members.values() if h.issued is not None), default=0)
            for group, members in self._by_group.items()
        }

    def of(self, group: Communicator) -> dict[int, GroupHistory]:
        """Return each member's history of the group, by rank."""
        return self._by_group.get(group, {})

    def issued_by_all(self, group: Communicator) -> int:
        """Return the number of the last collective that every member that was read has issued."""
        return self._issued_by_all[group]

    def attendance(self, group: Communicator, sequence: int) -> Attendance:
        if (group, sequence) not in self._attendance:
            histories = self.of(group)
            read = {rank: h.issued for rank, h in histories.items() if h.issued is not None}
            issued: dict[Form, dict[int, IssuedCall]] = defaultdict(dict)
            for rank, call in self.calls(group, sequence):
                issued[self.form(rank, group, call)][rank] = call
            absent = frozenset(rank for rank, last in read.items() if last < sequence)
            members = unfold(group.members) if group.members else frozenset(histories)
            past = frozenset(rank for rank, h in histories.items() if _is_past(h, sequence))
            unknown = members - read.keys()
            self._attendance[group, sequence] = Attendance(issued, absent, unknown, past)
        return self._attendance[group, sequence]

    def counterpart(self, rank: int, group: Communicator, message: IssuedCall) -> Counterpart:
        """Find the peer's half of a message. NCCL has no tags, and pairs messages in order."""
        theirs = None if message.peer is None else self.of(group).get(message.peer)
        if not theirs or (theirs.ends_unread and not theirs.is_whole):
            return Counterpart("unread")
        facing = [c for c in theirs.calls if c.peer == rank and c.name != message.name]
        if message.number is None or not theirs.is_whole:
            found = next((call for call in facing if not call.finished), None)
            return Counterpart("unfinished" if found else "absent", found)
        if found := next((call for call in facing if call.number == message.number), None):
            is_over = found.finished and not theirs.ends_unread
            return Counterpart("finished" if is_over else "unfinished", found, is_exact=True)
        if any((call.number or 0) > message.number for call in facing):
            return Counterpart("unread")  # it was issued, but is not among the calls that were kept
        return Counterpart("absent", is_exact=True)

    def calls(self, group: Communicator, sequence: int) -> Iterator[tuple[int, IssuedCall]]:
        """Yield each member's collective of that number, with the member's rank."""
        for rank, history in self.of(group).items():
            call = next((c for c in history.calls if c.sequence == sequence), None)
            torch = self._launch.ranks[rank].model.torch
            # A recorder that is being written to may have been copied torn.
            if call and torch and not torch.advanced:
                yield rank, call

    def totals(self, group: Communicator, call: IssuedCall) -> tuple[int, int] | None:
        """Return the elements that all members of an all-to-all send, and that they expect."""
        if call.name not in ALL_TO_ALL or call.sequence is None or not group.members:
            return None
        calls = [theirs for _, theirs in self.calls(group, call.sequence)]
        sent = [theirs.elements for theirs in calls if theirs.elements is not None]
        expected = [theirs.received for theirs in calls if theirs.received is not None]
        is_read = len(sent) == len(expected) == len(unfold(group.members))
        return (sum(sent), sum(expected)) if is_read else None

    def form(self, rank: int, group: Communicator, call: IssuedCall) -> Form:
        lead = self._launch.ranks[rank].lead
        is_current = lead.call and lead.group == group and lead.call.sequence == call.sequence
        root = lead.call.root if lead.call and is_current else None
        if call.name.removeprefix("dist.") in _SAME_INPUT:
            return Form(call.name, call.elements, call.dtype, root)
        return Form(call.name, root=root)


def _is_past(history: GroupHistory, sequence: int) -> bool:
    """A group's collectives end in order, and the first unfinished one is always kept."""
    later = next((call for call in history.calls if (call.sequence or 0) >= sequence), None)
    return bool(
        later and not history.ends_unread and (later.finished or later.sequence != sequence)
    )
