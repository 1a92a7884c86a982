"""Finding the ranks of a node that can be judged and shown as one."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hangscope.model.capture import Process
from hangscope.model.folding.batches import Batch, varied
from hangscope.model.folding.effort import cpu_level, running_level, wakeup_level
from hangscope.model.folding.equivalent_files import files_key, files_of_model

# Where equivalent ranks may differ. Any other field, a new one too, sets ranks apart.
_OWN = re.compile(
    r"pid|parent|rank|age_seconds|affinity|mpi_state|total_(io_bytes|children_cpu_ms)|file_count|files.*"
    r"|threads\.\d+\.(tid|total_cpu_ms|(earlier_)?variables.*|profile.*)"
    r"|threads\.0\.(other_stacks.*|call\.(?!name).+)"
)
_OWN_IN_FILES = re.compile(r"files\.\d+\.(position|watches.*|tcp\.(local|remote))")
_BY_SAMPLES: dict[str, Callable[[int, int], Hashable]] = {
    "wakeups": wakeup_level,
    "samples_running": running_level,
}
_DIGITS = b"0123456789"


class EquivalentRanks(Struct, eq=False, gc=False):
    """Processes that differ only in their ids, the arguments of their call, their variables, their
    totals, and slightly in their files and their use of the CPU."""

    model: Process  # in all else, the record of each of them
    places: Sequence[int]  # in Node.processes. Each of the rest has an entry for each place
    pids: Sequence[int]
    parents: Sequence[int]
    ranks: Sequence[int | None]
    affinities: Sequence[str | None]
    mpi_states: Sequence[int | None]
    file_counts: Sequence[int]
    differ_in_call: bool = False  # in the arguments of their main thread's call
    is_exact: bool = False  # there is only one, and the model is its very record

    @classmethod
    def of_one(cls, process: Process, place: int = 0) -> "EquivalentRanks":
        return cls(
            process,
            places=(place,),
            pids=(process.pid,),
            parents=(process.parent,),
            ranks=(process.rank,),
            affinities=(process.affinity,),
            mpi_states=(process.mpi_state,),
            file_counts=(process.file_count,),
            is_exact=True,
        )


def equivalents_in(batch: Batch[Process], window: float) -> list[EquivalentRanks]:
    """Split a batch into sets of equivalent ranks. Any other process is a set by itself."""
    first = batch.first
    if first.role != "rank" or "role" in batch.columns or not first.threads or not batch.columns:
        return list(map(EquivalentRanks.of_one, batch.records(), batch.places))
    distinguishing = dict(_distinguishing_columns(batch, window))
    keys = [*distinguishing.values()]
    file_counts = batch.values_at("file_count")
    files = batch.values_at("files") if _differ_in_files(batch) else []
    if files:
        keys.append(list(map(files_key, files, file_counts)))
    members = defaultdict(list)
    for at, key in enumerate(zip(*keys, strict=True) if keys else [()] * len(batch.places)):
        members[key].append(at)
    groups = list(members.values())

    columns = {path: batch.column(path) for path in distinguishing} | {"file_count": file_counts}
    of_models = {path: [column[g[0]] for g in groups] for path, column in columns.items()}
    if files:
        of_models["files"] = [files_of_model(files[g[0]]) for g in groups]
    else:
        first = replace(first, files=files_of_model(first.files))
    own = _own_columns(batch)
    differ_in_call = any(path.startswith("threads.0.call") for path in batch.columns)
    return [
        EquivalentRanks(
            model,
            **{name: [column[at] for at in group] for name, column in own.items()},
            differ_in_call=differ_in_call,
            is_exact=False,
        )
        for model, group in zip(varied(first, of_models, len(groups)), groups, strict=True)
    ]


def _own_columns(batch: Batch[Process]) -> dict[str, list[Any]]:
    return {
        "places": batch.places,
        "pids": batch.values_at("pid"),
        "parents": batch.values_at("parent"),
        "ranks": batch.values_at("rank"),
        # The same few lists of CPUs come back on every node.
        "affinities": [cpus and sys.intern(cpus) for cpus in batch.values_at("affinity")],
        "mpi_states": batch.values_at("mpi_state"),
        "file_counts": batch.values_at("file_count"),
    }


def _differ_in_files(batch: Batch[Process]) -> bool:
    """Return whether a batch's files may differ in more than numbers, without unfolding them."""
    for path, raw in batch.columns.items():
        if not path.startswith("file") or _OWN_IN_FILES.fullmatch(path):
            continue
        names = bytes(raw)
        if not path.endswith(".target") or b"\\" in names:
            return True
        if len(set(msgspec.json.decode(names.translate(None, _DIGITS)))) > 1:
            return True
    return False


def _distinguishing_columns(
    batch: Batch[Process], window: float
) -> Iterator[tuple[str, list[Hashable]]]:
    """Yield the columns that distinguish ranks, with each value reduced to what matters of it."""
    for path in batch.columns:
        field = _distinguishing_field(path)
        values: list[Hashable]
        if field is None:
            continue
        if field == "cpu_ms":
            values = [cpu_level(cpu_ms, window) for cpu_ms in batch.column(path)]
        elif field in _BY_SAMPLES:
            samples = batch.values_at(path.replace(field, "samples"))
            values = list(map(_BY_SAMPLES[field], batch.column(path), samples))
        elif field == "other_syscalls":
            values = [tuple(s for s in syscalls if s.fds) for syscalls in batch.column(path)]
        else:
            values = batch.column(path)
        if values.count(values[0]) < len(values):
            yield path, values


@lru_cache(maxsize=1 << 14)
def _distinguishing_field(path: str) -> str | None:
    return None if _OWN.fullmatch(path) else path.rpartition(".")[2]
