"""Ranks that MPI_Comm_spawn started are numbered on from their parents', so that one job is one."""

from functools import cache
from typing import Any, get_args, get_type_hints

from msgspec import Struct
from msgspec.structs import asdict, replace

from hangscope.model.capture import Node, Process, Rank
from hangscope.model.ranksets import fold, unfold


def join_spawned_ranks(nodes: list[Node]) -> None:
    """Renumbers them in place. Where several launches could be the parent, it does nothing."""
    members = [(node, p) for node in nodes for p in node.processes if p.rank is not None]
    sizes = {p.world: p.world_size or 0 for _, p in members if p.role == "rank"}
    spawned = {p.world for _, p in members if p.is_spawned} & sizes.keys()
    parents = sizes.keys() - spawned
    if not spawned or len(parents) != 1 or not all(sizes.values()):
        return
    (parent,) = parents
    offsets, total = {}, 0
    for world in (parent, *sorted(spawned, key=str)):
        offsets[world], total = total, total + sizes[world]
    for node, process in members:
        if process.world in offsets:
            _renumber(node, process, offsets[process.world])
            process.world, process.world_size, process.local_size = parent, total, None


def _renumber(node: Node, process: Process, offset: int) -> None:
    process.rank = (process.rank or 0) + offset
    if not offset:
        return
    for thread in process.threads:
        thread.call = _shifted(node, thread.call, offset)
    if process.mpi_state is not None:
        node.mpi_states.append(_shifted(node, node.mpi_states[process.mpi_state], offset))
        process.mpi_state = len(node.mpi_states) - 1


def _shifted(node: Node, value: Any, offset: int, holds_ranks: bool = False) -> Any:
    """Returns a copy of a record in which every rank, and every communicator's, is moved up."""
    if isinstance(value, tuple):
        return tuple(_shifted(node, item, offset, holds_ranks) for item in value)
    if not isinstance(value, Struct):
        return value + offset if holds_ranks and isinstance(value, int) else value
    fields = {
        name: _shifted(node, field, offset, name in _rank_fields(type(value)))
        for name, field in asdict(value).items()
    }
    if fields.get("communicator") is not None:
        old = node.communicators[fields["communicator"]]
        new = replace(old, members=old.members and fold(r + offset for r in unfold(old.members)))
        if new not in node.communicators:
            node.communicators.append(new)
        fields["communicator"] = node.communicators.index(new)
    return type(value)(**fields)


@cache
def _rank_fields(record: type) -> set[str]:
    def holds_ranks(annotation: object) -> bool:
        return annotation == Rank or any(map(holds_ranks, get_args(annotation)))

    hints = get_type_hints(record, include_extras=True)
    return {name for name, annotation in hints.items() if holds_ranks(annotation)}
