"""Checking that a stranger's records fit together, so that analysis never has to."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec import Struct, inspect

from hangscope.model.capture import Node
from hangscope.model.folding.batches import Batch, fields_along, value_at
from hangscope.model.folding.nodes import FoldedNode

# The table of its node into which each field of that name is an index.
_TABLES = {
    **dict.fromkeys(
        ("stack", "other_stacks", "python_stack", "earlier_python_stack", "error_stack"), "stacks"
    ),
    "revisited": "stacks",
    "communicator": "communicators",
    "environment": "environments",
    "limits": "limits",
    "mpi_state": "mpi_states",
    "scope": "scopes",
}
_WHOLE_THREAD_OR_FILE = re.compile(r"threads(\.\d+)?|files\.\d+")
Sizes = dict[str, int]  # of each table


def check_references(node: Node, records: Iterable[Struct]) -> None:
    """Raise IndexError if one of a node's records refers to what its tables do not hold."""
    _check_indices(list(records), "", _sizes_of(node))


def check_folded_references(folded: FoldedNode) -> None:
    sizes = _sizes_of(folded.node)
    sizes["mpi_states"] = sum(len(batch.places) for batch in folded.mpi_states)
    for batch in folded.batches:
        _check_indices([batch.first], "", sizes)
        for path in batch.columns:
            if name := _name_if_indexing(type(batch.first), path):
                _check_indices(batch.column(path), name, sizes)


def check_batches(folded: FoldedNode) -> None:
    """Raise ValueError or LookupError unless the batches can be unfolded."""
    for batches in (folded.processes, folded.mpi_states):
        places = sorted(place for batch in batches for place in batch.places)
        if places != list(range(len(places))):
            raise ValueError("the places of a node's records are not all taken once")
    for batch in folded.batches:
        _check_columns(batch)


def _check_columns(batch: Batch[Any]) -> None:
    if not batch.places:
        raise ValueError("a batch is empty")
    branches = set()
    for path in batch.columns:
        if _WHOLE_THREAD_OR_FILE.fullmatch(path):
            raise ValueError(f"{path} cannot be a column")
        try:
            of_first = value_at(batch.first, path)
        except (AttributeError, TypeError):
            raise ValueError("a column lies below a value that is not there") from None
        column = batch.column(path)
        if len(column) != len(batch.places) or column[0] != of_first:
            raise ValueError("a column does not hold the value of each record")
        branch = path
        while (branch := branch.rpartition(".")[0]) and branch not in branches:
            branches.add(branch)
    if not branches.isdisjoint(batch.columns):
        raise ValueError("one column lies within another")


def _sizes_of(node: Node) -> Sizes:
    return {table: len(getattr(node, table)) for table in _TABLES.values()}


def _check_indices(values: list[Any], name: str, sizes: Sizes) -> None:
    """Raise IndexError if the values of the field `name` point past the end of a table."""
    values = [value for value in values if value is not None]
    if not values:
        return
    if isinstance(values[0], int):
        if max(values) >= sizes[_TABLES[name]]:
            raise IndexError("a process refers to a record that is not there")
    elif isinstance(values[0], Struct):
        for record_type in set(map(type, values)):
            records = [value for value in values if type(value) is record_type]
            for field in _indexing_fields(record_type):
                _check_indices([getattr(record, field) for record in records], field, sizes)
    else:
        _check_indices([item for value in values for item in value], name, sizes)


@cache
def _indexing_fields(record_type: type) -> list[str]:
    """Return the fields that are indices into a table, or that hold records with such fields."""
    described = inspect.type_info(record_type)
    assert isinstance(described, inspect.StructType)
    return [f.name for f in described.fields if f.name in _TABLES or _holds_indices(f.type)]


def _holds_indices(described: inspect.Type) -> bool:
    if isinstance(described, inspect.UnionType):
        return any(map(_holds_indices, described.types))
    if isinstance(described, inspect.CollectionType):
        return _holds_indices(described.item_type)
    return isinstance(described, inspect.StructType) and bool(_indexing_fields(described.cls))


def _name_if_indexing(record_type: type, path: str) -> str | None:
    found = fields_along(record_type, path)
    if found is None:
        return None
    (owner, name), _ = found
    return name if name in _indexing_fields(owner) else None
