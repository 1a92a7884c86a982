"""From a dump of PyTorch's Flight Recorder to capture records, whether it is live or in a file."""

import io
import math
import pickle
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec import Struct

from hangscope.model.capture import (
    MAX_RANKS,
    Communicator,
    Frame,
    GroupHistory,
    IssuedCall,
    Stack,
)
from hangscope.model.ranksets import fold

KEPT_CALLS = 12  # of a group: its latest, and as many on each side of its first unfinished one
MAX_FRAMES = 48
DEFAULT_GROUP = "default_pg"
_PROFILING_NAME = re.compile(r"(?:(\w+):)?(\w+)(?: \d+(?:->|<-)(\d{1,7}))?", re.ASCII)
# Where the recorder's name for an operation is not that of the function in torch.distributed.
_FUNCTIONS = {
    "all_reduce_barrier": "barrier",
    "allreduce_coalesced": "all_reduce_coalesced",
    "sparse_all_reduce": "all_reduce",
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "_broadcast_oop": "broadcast",
    "_reduce_oop": "reduce",
}


class _Frame(Struct):
    name: str = ""
    filename: str = ""
    line: int = 0


class Entry(Struct):
    record_id: int = 0
    pg_id: int = 0  # the process's own number for the group
    process_group: tuple[str, ...] = ()  # the name that all members share, and a description
    profiling_name: str = ""
    collective_seq_id: int | None = None
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False
    frames: list[_Frame] = []

    @property
    def backend(self) -> str:
        return self.profiling_name.partition(":")[0]


class Dump(Struct):
    entries: list[Entry] = []
    pg_config: dict[str, dict[str, str]] = {}
    pg_status: dict[str, dict[str, int | str]] = {}  # by pg_id, for each group that was ever used

    @property
    def has_every_group(self) -> bool:
        """Whether no group's entries have all been overwritten."""
        return len({entry.pg_id for entry in self.entries}) >= len(self.pg_status)


class Group(NamedTuple):
    """A process group. `members` are world ranks, in the order of the group's own ranks."""

    name: str
    description: str = ""
    members: Sequence[int] | None = None
    backend: str | None = None

    @property
    def communicator(self) -> Communicator:
        is_number = re.fullmatch("[0-9]{1,9}", self.name)
        context = int(self.name) if is_number else zlib.crc32(self.name.encode(errors="replace"))
        described = self.description not in ("", "undefined")
        members = fold(self.members) if self.members else None
        return Communicator(members, context, self.description if described else None)


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to code ({module}.{name})")


def plain_data(pickled: bytes) -> Any:
    """The lists, dicts, strings and numbers in a pickle. It runs nothing. Raises ValueError."""
    try:
        return _DataOnly(io.BytesIO(pickled)).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"not a pickle of plain data: {error}") from None


def parse_dump(data: bytes) -> Dump:
    """From JSON or a pickle. Raises ValueError."""
    try:
        if data.lstrip().startswith(b"{"):
            return msgspec.json.decode(data, type=Dump)
        return msgspec.convert(plain_data(data), Dump)
    except msgspec.DecodeError as error:
        raise ValueError(f"not a Flight Recorder dump: {error}") from None


def groups_of(dump: Dump) -> dict[str, Group]:
    """By name, as far as the dump tells: it lacks the members of gloo's subgroups."""
    groups = {}
    for entry in dump.entries:
        name, description = (*entry.process_group, "", "")[:2]
        if name not in groups:
            listed = re.findall("[0-9]{1,7}", dump.pg_config.get(name, {}).get("ranks", ""))
            members = [rank for rank in map(int, listed) if rank < MAX_RANKS]
            groups[name] = Group(name, description, members or None, entry.backend)
    return groups


def group_histories(
    dump: Dump,
    groups: Mapping[str, Group],
    communicator_index: Callable[[Communicator], int],
    stack_index: Callable[[Stack], int],
) -> dict[str, GroupHistory]:
    """By name, for each of `groups` that has entries. The callables fill a node's tables."""
    by_group = defaultdict(list)
    for entry in dump.entries:
        if entry.process_group and entry.process_group[0] in groups:
            by_group[entry.process_group[0]].append(entry)
    histories = {}
    for name, entries in by_group.items():
        group = groups[name]
        calls = [_call(entry, done, group, stack_index) for entry, done in _kept(entries)]
        # A message's entry carries the number of the last collective before it.
        issued = entries[-1].collective_seq_id
        index = communicator_index(group.communicator)
        histories[name] = GroupHistory(index, entries[-1].backend, issued, tuple(calls))
    return histories


def _kept(entries: list[Entry]) -> Iterator[tuple[Entry, bool]]:
    """The entries that a diagnosis needs, each with whether it has finished."""
    if entries[-1].backend == "gloo":  # which has no events, and so no states
        finished = [entry.retired for entry in entries]
    else:
        # A stream works in order, and the parts of a batch are never marked themselves.
        last = max((at for at, e in enumerate(entries) if e.state == "completed"), default=-1)
        finished = [at <= last for at in range(len(entries))]
    first_open = finished.index(False) if False in finished else len(entries)
    for at, entry in enumerate(entries):
        if abs(at - first_open) <= KEPT_CALLS or at >= len(entries) - KEPT_CALLS:
            yield entry, finished[at]


def _call(
    entry: Entry, finished: bool, group: Group, stack_index: Callable[[Stack], int]
) -> IssuedCall:
    named = _PROFILING_NAME.match(entry.profiling_name)
    operation = named[2] if named else "unknown"
    place = int(named[3]) if named and named[3] else None
    members = group.members or ()
    stack = tuple(Frame(f.name, f.filename, f.line) for f in entry.frames[:MAX_FRAMES])
    elements = sum(math.prod(shape[:64]) for shape in entry.input_sizes)
    return IssuedCall(
        f"dist.{_FUNCTIONS.get(operation, operation)}",
        entry.record_id,
        sequence=None if entry.is_p2p else entry.collective_seq_id,
        finished=finished,
        elements=elements if entry.input_sizes and 0 <= elements < 1 << 56 else None,
        dtype=next(iter(entry.input_dtypes), None),
        peer=members[place] if place is not None and place < len(members) else None,
        stack=stack_index(stack) if stack else None,
    )
