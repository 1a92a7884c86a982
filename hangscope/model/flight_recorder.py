"""Turns a dump of PyTorch's Flight Recorder, live or from a file, into capture records."""

import io
import math
import pickle
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hangscope.model.capture import (
    MAX_RANKS,
    Communicator,
    Frame,
    GroupHistory,
    IssuedCall,
    Stack,
)
from hangscope.model.ranksets import fold

KEPT_CALLS = 12  # of a group: its latest, and as many before its first unfinished one
KEPT_UNFINISHED = 32  # of a group
KEPT_RECENT = 64  # of all groups together, before the first unfinished one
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
    "ALLGATHER_coalesced": "all_gather",
    "REDUCE_SCATTER_coalesced": "reduce_scatter",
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
    p2p_seq_id: int | None = None
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    output_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False
    frames: list[_Frame] = []
    number: int | None = None  # not PyTorch's: see number_messages

    @property
    def backend(self) -> str:
        return self.profiling_name.partition(":")[0]

    @property
    def closes_batch(self) -> bool:
        """Whether it stands for the entries before it, which are never marked as finished."""
        return self.profiling_name.endswith("coalesced")


Launch = list[Entry]  # a call, or the calls that start together and then the entry that closes them


class Dump(Struct):
    entries: list[Entry] = []
    pg_config: dict[str, dict[str, str]] = {}
    pg_status: dict[str, dict[str, int | str]] = {}  # by pg_id, for each group that was ever used
    is_whole: bool = False  # not PyTorch's: see number_messages

    @property
    def is_switched_on(self) -> bool:
        return bool(self.entries or self.pg_config)

    def status(self, entry: Entry, name: str) -> int | None:
        """Return one of the counters that the watchdog keeps for an entry's group."""
        value = str(self.pg_status.get(str(entry.pg_id), {}).get(name))
        return int(value) if re.fullmatch("-?[0-9]{1,18}", value) else None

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
    issued: int | None = None  # collectives, by the count that NCCL's backend keeps itself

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
    """Return the lists, dicts, strings and numbers in a pickle. Runs nothing. Raises ValueError."""
    try:
        return _DataOnly(io.BytesIO(pickled)).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"not a pickle of plain data: {error}") from None


def parse_dump(data: bytes) -> Dump:
    """Read a dump that is JSON or a pickle. Raises ValueError."""
    try:
        if data.lstrip().startswith(b"{"):
            dump = msgspec.json.decode(data, type=Dump)
        else:
            dump = msgspec.convert(plain_data(data), Dump)
    except msgspec.DecodeError as error:
        raise ValueError(f"not a Flight Recorder dump: {error}") from None
    dump.is_whole = number_messages(dump.entries)
    return dump


def number_messages(entries: list[Entry]) -> bool:
    """Number the messages of each group, peer and direction from 1, as NCCL pairs them.

    That needs every entry since the job began. Return whether they are all there.
    """
    is_whole = all(entry.record_id == place for place, entry in enumerate(entries))
    counts: Counter[tuple[int, str]] = Counter()
    for entry in entries:
        counts[entry.pg_id, entry.profiling_name] += 1
        is_numbered = is_whole and entry.is_p2p
        entry.number = counts[entry.pg_id, entry.profiling_name] if is_numbered else None
    return is_whole


def groups_of(dump: Dump) -> dict[str, Group]:
    """Return the groups that have entries, by name. Gloo's subgroups lack their members."""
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
    """Return the history of each of `groups` that has entries, by name.

    The callables add a value to one of a node's tables, and return its index.
    """
    kept = {id(entry) for entry in needed_entries(dump.entries)}
    histories = {}
    for name, entries in _by_group(dump.entries).items():
        if name not in groups:
            continue
        group, launches = groups[name], _launches(entries)
        unfinished = {id(launch) for launch in _unfinished(launches)}
        calls = [
            replace(call, finished=id(launch) not in unfinished)
            for launch in launches
            if id(launch[0]) in kept
            for call in _calls(launch, group, stack_index)
        ]
        # A message's entry carries the number of the last collective before it.
        issued = entries[-1].collective_seq_id
        index = communicator_index(group.communicator)
        backend = entries[-1].backend
        histories[name] = GroupHistory(index, backend, issued, tuple(calls), dump.is_whole)
    return histories


def needed_entries(entries: list[Entry]) -> list[Entry]:
    """Return the entries that a diagnosis needs, in their order."""
    kept: list[Launch] = []
    finished: list[Launch] = []
    first_unfinished = []
    for its_entries in _by_group(entries).values():
        launches = _launches(its_entries)
        unfinished = _unfinished(launches)
        edge = launches.index(unfinished[0]) if unfinished else len(launches)
        kept += launches[-KEPT_CALLS:] + launches[:edge][-KEPT_CALLS:]
        kept += unfinished[:KEPT_UNFINISHED]
        # The last message of each peer and direction tells how many there have been.
        kept += {e.profiling_name: its for its in launches for e in its if e.is_p2p}.values()
        # With no watchdog nothing counts as finished, and the latest calls are those that matter.
        finished += launches[:edge] or launches[-KEPT_RECENT:]
        first_unfinished += [launch[0].record_id for launch in unfinished[:1] if edge]
    end = min(first_unfinished, default=math.inf)
    finished.sort(key=lambda launch: launch[0].record_id)
    kept += [launch for launch in finished if launch[0].record_id < end][-KEPT_RECENT:]
    chosen = {id(entry) for launch in kept for entry in launch}
    return [entry for entry in entries if id(entry) in chosen]


def unfinished_entries(entries: list[Entry]) -> list[Entry]:
    """Return the entry that is to be marked, for each call or batch that has not finished."""
    groups = _by_group(entries).values()
    return [launch[-1] for group in groups for launch in _unfinished(_launches(group))]


def _by_group(entries: list[Entry]) -> dict[str, list[Entry]]:
    by_group = defaultdict(list)
    for entry in entries:
        if entry.process_group:
            by_group[entry.process_group[0]].append(entry)
    return by_group


def _launches(entries: list[Entry]) -> list[Launch]:
    """Divide one group's entries into the units that a GPU runs."""
    backwards: list[Launch] = []
    for entry in reversed(entries):
        if backwards and _is_part_of(entry, backwards[-1]):
            backwards[-1].append(entry)
        else:
            backwards.append([entry])
    return [launch[::-1] for launch in reversed(backwards)]


def _is_part_of(entry: Entry, later: list[Entry]) -> bool:
    """`later` has the entries that follow it in a launch, the last one first."""
    last, following = later[0], later[-1]
    numbers = entry.collective_seq_id, entry.p2p_seq_id
    if entry.closes_batch or numbers != (last.collective_seq_id, last.p2p_seq_id):
        return False
    if following.closes_batch:
        return True
    # A batch that is still being issued has no closing entry yet.
    return entry.is_p2p == following.is_p2p and bool(last.closes_batch or entry.p2p_seq_id)


def _unfinished(launches: list[Launch]) -> list[Launch]:
    if launches[-1][-1].backend == "gloo":  # which has no events, and so no states
        return [launch for launch in launches if not launch[-1].retired]
    # A stream works in order. A message outside a batch may have a stream of its own.
    finished_streams, unfinished = set(), []
    for launch in reversed(launches):
        stream = launch[0].profiling_name if len(launch) == 1 and launch[0].is_p2p else ""
        if launch[-1].state == "completed":
            finished_streams.add(stream)
        elif stream not in finished_streams:
            unfinished.append(launch)
    return unfinished[::-1]


def _calls(
    launch: Launch, group: Group, stack_index: Callable[[Stack], int]
) -> Iterator[IssuedCall]:
    """Yield one call for a collective, and one for each message of a batch."""
    first, last = launch[0], launch[-1]
    started = last.state == "started"
    if first.is_p2p:
        batch = first.record_id if len(launch) > 1 else None
        for entry in (entry for entry in launch if not entry.closes_batch):
            yield replace(_call(entry, group, stack_index), batch=batch, started=started)
    elif len(launch) == 1:
        yield replace(_call(first, group, stack_index), started=started)
    else:  # such as an all_gather of uneven sizes, which is made of broadcasts
        named = first if last.profiling_name.endswith(":coalesced") else last
        yield replace(_call(named, group, stack_index), elements=None, started=started)


def _call(entry: Entry, group: Group, stack_index: Callable[[Stack], int]) -> IssuedCall:
    named = _PROFILING_NAME.match(entry.profiling_name)
    operation = named[2] if named else "unknown"
    place = int(named[3]) if named and named[3] else None
    members = group.members or ()
    stack = tuple(Frame(f.name, f.filename, f.line) for f in entry.frames[:MAX_FRAMES])
    return IssuedCall(
        f"dist.{_FUNCTIONS.get(operation, operation)}",
        entry.record_id,
        sequence=None if entry.is_p2p else entry.collective_seq_id,
        elements=_elements(entry.input_sizes),
        received=_elements(entry.output_sizes) if operation.startswith("all_to_all") else None,
        dtype=next(iter(entry.input_dtypes), None),
        peer=members[place] if place is not None and place < len(members) else None,
        stack=stack_index(stack) if stack else None,
        number=entry.number,
    )


def _elements(shapes: list[list[int]]) -> int | None:
    count = sum(math.prod(shape[:64]) for shape in shapes)
    return count if shapes and 0 <= count < 1 << 56 else None
