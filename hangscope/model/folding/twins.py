"""Finding the ranks of a node that can be judged and shown as one."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from hangscope.model.capture import File, Process, Socket
from hangscope.model.folding.batches import Batch, varied
from hangscope.model.folding.effort import cpu_level, running_level, wakeup_level

# Where twins may differ. Any other field, a new one too, sets ranks apart.
_OWN = re.compile(
    r"pid|parent|rank|age_seconds|affinity|mpi_state|total_io_bytes"
    r"|threads\.\d+\.(tid|total_cpu_ms|(earlier_)?variables.*)"
    r"|threads\.0\.(other_stacks.*|call\.(?!name).+)"
    r"|files\.\d+\.(position|watches.*|tcp\.(local|remote))"
)
_BY_SAMPLES: dict[str, Callable[[int, int], Hashable]] = {
    "wakeups": wakeup_level,
    "samples_running": running_level,
}
_NUMBER = re.compile("[0-9]+")
_DIGITS = b"0123456789"


class Twins(Struct, eq=False, gc=False):
    """Processes that differ only in their ids, the arguments of their call, their variables, their
    totals, the numbers in the names of their files, and slightly in their use of the CPU."""

    model: Process  # in all else, the record of each of them
    places: Sequence[int]  # in Node.processes. Each of the rest has an entry for each place
    pids: Sequence[int]
    parents: Sequence[int]
    ranks: Sequence[int | None]
    affinities: Sequence[str | None]
    mpi_states: Sequence[int | None]
    differ_in_call: bool = False  # in the arguments of their main thread's call
    is_exact: bool = False  # there is only one, and the model is its very record

    @classmethod
    def of_one(cls, process: Process, place: int = 0) -> "Twins":
        return cls(
            process,
            places=(place,),
            pids=(process.pid,),
            parents=(process.parent,),
            ranks=(process.rank,),
            affinities=(process.affinity,),
            mpi_states=(process.mpi_state,),
            is_exact=True,
        )


def twins_in(batch: Batch[Process], window: float) -> list[Twins]:
    """Only ranks have twins."""
    first = batch.first
    if first.role != "rank" or "role" in batch.columns or not first.threads or not batch.columns:
        return list(map(Twins.of_one, batch.records(), batch.places))
    telling = dict(_telling_columns(batch, window))
    members = defaultdict(list)
    for at, key in enumerate(zip(*telling.values(), strict=True) if telling else ()):
        members[key].append(at)
    groups = list(members.values()) or [list(range(len(batch.places)))]

    columns = {path: batch.column(path) for path in telling}
    of_leaders = {path: [column[g[0]] for g in groups] for path, column in columns.items()}
    models = varied(_without_own_files(first), of_leaders, len(groups))
    # The same few lists of CPUs come back on every node.
    affinities = [cpus and sys.intern(cpus) for cpus in batch.values_at("affinity")]
    ids = map(batch.values_at, ("pid", "parent", "rank"))
    own = batch.places, *ids, affinities, batch.values_at("mpi_state")
    differ_in_call = any(path.startswith("threads.0.call") for path in batch.columns)
    found = []
    for model, group in zip(models, groups, strict=True):
        of_group: list[Any] = [[column[at] for at in group] for column in own]
        found.append(Twins(model, *of_group))
        found[-1].differ_in_call = differ_in_call
    return found


def _without_own_files(process: Process) -> Process:
    """With the numbers out of its files, most models on all nodes can share one list of them."""
    described = []
    for file in process.files:
        target, tcp = _NUMBER.sub("", file.target), _without_addresses(file.tcp)
        described.append(astuple(replace(file, target=target, position=None, watches=(), tcp=tcp)))
    return replace(process, files=_files_of(tuple(described)))


def _without_addresses(tcp: Socket | None) -> Socket | None:
    return tcp and replace(tcp, local="", remote="")


@lru_cache(maxsize=256)
def _files_of(described: tuple[tuple[Any, ...], ...]) -> list[File]:
    return [File(*fields) for fields in described]


def _telling_columns(batch: Batch[Process], window: float) -> Iterator[tuple[str, list[Hashable]]]:
    """Those that set ranks apart, each with only as much of its values as does."""
    for path in batch.columns:
        field = _telling_field(path)
        values: list[Hashable]
        if field is None:
            continue
        if field == "target":
            names = bytes(batch.columns[path])
            has_escapes = b"\\" in names
            values = msgspec.json.decode(names if has_escapes else names.translate(None, _DIGITS))
        elif field == "tcp":
            values = list(map(_without_addresses, batch.column(path)))
        elif field == "cpu_ms":
            values = [cpu_level(cpu_ms, window) for cpu_ms in batch.column(path)]
        elif field in _BY_SAMPLES:
            samples = batch.values_at(path.replace(field, "samples"))
            values = list(map(_BY_SAMPLES[field], batch.column(path), samples))
        else:
            values = batch.column(path)
        if values.count(values[0]) < len(values):
            yield path, values


@lru_cache(maxsize=1 << 14)
def _telling_field(path: str) -> str | None:
    return None if _OWN.fullmatch(path) else path.rpartition(".")[2]
