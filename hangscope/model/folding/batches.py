"""Records of one shape, stored as the first of them and a column wherever they differ.

Nothing is lost, and no field is named here, so a field that the model gains is folded too.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple, fields

from hangscope.model.capture import Index

T = TypeVar("T", bound=Struct)
# A path such as `threads.0.cpu_ms` leads from a record to one of its values.
Columns = Mapping[str, Sequence[Any]]


class Batch(Struct, Generic[T], omit_defaults=True, gc=False):
    first: T
    places: list[Index]  # of the records, in the list that they were taken from
    columns: dict[str, Raw] = {}  # by path, a JSON array with each record's value

    def column(self, path: str) -> list[Any]:
        values: list[Any] = _column_decoder(type(self.first), path).decode(self.columns[path])
        return values

    def records(self) -> list[T]:
        return self.values_at("")

    def values_at(self, path: str) -> list[Any]:
        """Return each record's value at any path. Only the columns that it needs are decoded."""
        prefix = f"{path}." if path else ""
        if path in self.columns:
            return self.column(path)
        below = {
            p.removeprefix(prefix): self.column(p) for p in self.columns if p.startswith(prefix)
        }
        return varied(value_at(self.first, path), below, len(self.places))


def batches_of(records: Sequence[T], shape_of: Callable[[T], Hashable]) -> list[Batch[T]]:
    """Return one batch for the records of each shape.

    Where the lists or the types of their values differ, those go whole into a column."""
    by_shape = defaultdict(list)
    for place, record in enumerate(records):
        by_shape[shape_of(record)].append(place)
    batches = []
    for places in by_shape.values():
        columns: dict[str, Raw] = {}
        _add_columns([records[place] for place in places], "", columns)
        batches.append(Batch(records[places[0]], places, columns))
    return batches


def in_order(batches: Sequence[Batch[Any]], path: str = "") -> list[Any]:
    """Return the batches' records, or their values at `path`, in their original order.

    They share whatever they have in common, so change none of them."""
    by_place: dict[int, Any] = {}
    for batch in batches:
        by_place.update(zip(batch.places, batch.values_at(path), strict=True))
    return list(map(by_place.__getitem__, range(len(by_place))))


def varied(first: Any, columns: Columns, count: int) -> list[Any]:
    """Return copies of `first`, each with its own values from the columns."""
    tree: dict[str, Any] = {}
    for path, column in columns.items():
        *steps, last = path.split(".")
        branch = tree
        for step in steps:
            branch = branch.setdefault(step, {})
        branch[last] = column
    return list(_copies(first, tree, count))


def value_at(record: Any, path: str) -> Any:
    for step in path.split(".") if path else ():
        record = record[int(step)] if step.isdecimal() else getattr(record, step)
    return record


def encoded(column: Sequence[Any]) -> Raw:
    return Raw(msgspec.json.encode(column))


@lru_cache(maxsize=1 << 14)
def fields_along(record_type: type, path: str) -> tuple[tuple[type, str], Any] | None:
    """Return the last field on a path with its record's type, and the type that the path ends in.

    Return None if the path has a field that this release does not know."""
    last, found = (record_type, ""), record_type
    for step in path.split("."):
        if get_origin(found) in (Union, UnionType):
            found = next(option for option in get_args(found) if option is not NoneType)
        if get_origin(found) in (list, tuple) and step.isdecimal() and step == str(int(step)):
            found = get_args(found)[0]
        elif step in getattr(found, "__struct_fields__", ()):
            last, found = (found, step), next(f.type for f in fields(found) if f.name == step)
        else:
            return None
    return last, found


@lru_cache(maxsize=1 << 14)
def _column_decoder(record_type: type, path: str) -> msgspec.json.Decoder[Any]:
    found = fields_along(record_type, path)
    assert found, "columns of unknown fields are dropped when a node is decoded"
    return _list_decoder(found[1])


@lru_cache(maxsize=256)
def _list_decoder(item_type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[item_type])


def _add_columns(values: Sequence[Any], path: str, columns: dict[str, Raw]) -> None:
    """Add a column for each place below `path` at which the records' `values` differ."""
    first = values[0]
    parts: Iterable[tuple[object, Sequence[Any]]]
    if not isinstance(first, Struct | list | tuple) or len(set(map(type, values))) > 1:
        columns[path] = encoded(values)
        return
    if isinstance(first, Struct):
        parts = zip(first.__struct_fields__, zip(*map(astuple, values), strict=True), strict=True)
    elif len(set(map(len, values))) == 1:
        parts = enumerate(zip(*values, strict=True))
    else:
        columns[path] = encoded(values)
        return
    for name, part in parts:
        if part[0] != part[-1] or part.count(part[0]) < len(part):
            _add_columns(part, f"{path}.{name}" if path else str(name), columns)


def _copies(first: Any, tree: Any, count: int) -> Iterable[Any]:
    if not tree:
        return repeat(first, count)
    if not isinstance(tree, dict):
        return list(tree)
    parts = [
        _copies(part, tree[name], count) if name in tree else repeat(part, count)
        for name, part in _parts(first)
    ]
    if isinstance(first, Struct):
        return map(type(first), *parts)
    return map(type(first), zip(*parts, strict=True))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Struct):
        return zip(value.__struct_fields__, astuple(value), strict=True)
    return ((str(at), item) for at, item in enumerate(value))
