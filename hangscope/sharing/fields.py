"""Visiting every string of a capture, with the privacy class that its field declares."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from hangscope.model import capture as model
from hangscope.model.folding.batches import Batch, encoded, fields_along
from hangscope.model.folding.nodes import FoldedNode
from hangscope.model.folding.outlines import FoldedNodes
from hangscope.model.privacy import Privacy

T = TypeVar("T")
MAX_PORT_DIGITS = 5
_ONLY_PIPES_AND_SOCKETS = re.compile(rb'\[(?:"(?:pipe|socket):\[\d++\]",?+)*+\]')
# A command line is visited whole, and a setting as a pair: one word says what the next is.
Visit = Callable[[Privacy, Any], Any]


def rewritten(record: T, visit: Visit) -> T:
    """Return a copy with each string as `visit` returns it. What does not change is shared."""
    copy: T = _Rewriter(visit).rewrite(record, Privacy.DROPPED)
    return copy


def visit_strings(capture: model.Capture, visit: Visit) -> None:
    """Visit each string that `rewritten` would visit, at least once."""
    rewriter = _Rewriter(visit)
    if isinstance(capture.nodes, FoldedNodes):
        rewriter.rewrite(replace(capture, nodes=[]), Privacy.DROPPED)
        for outline in capture.nodes.outlines:
            rewriter.folded_node(outline.folded())
    else:
        rewriter.rewrite(capture, Privacy.DROPPED)


class _Rewriter:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        # Every node has much the same stacks, source and calls.
        self._rewrite_value = lru_cache(maxsize=1 << 16)(self._rewrite_record)

    def folded_node(self, folded: FoldedNode) -> FoldedNode:
        return FoldedNode(
            self.rewrite(folded.node, Privacy.DROPPED),
            list(map(self._batch, folded.processes)),
            list(map(self._batch, folded.mpi_states)),
        )

    def rewrite(self, value: Any, kind: Privacy) -> Any:
        if isinstance(value, str):
            return self._endpoint(value) if kind == Privacy.ADDRESS else self._visit(kind, value)
        if isinstance(value, model.Value):
            return self._rewrite_value(value)
        if isinstance(value, Struct):
            return self._rewrite_record(value)
        if isinstance(value, list | tuple):
            if kind == Privacy.COMMAND:
                return self._visit(kind, tuple(value))
            return type(value)([self.rewrite(item, kind) for item in value])
        if isinstance(value, dict):
            if kind == Privacy.SETTING:
                return dict(self._visit(kind, pair) for pair in value.items())
            return {self.rewrite(k, kind): self.rewrite(v, kind) for k, v in value.items()}
        if isinstance(value, FoldedNodes):
            return FoldedNodes(self.folded_node(outline.folded()) for outline in value.outlines)
        if value is None or isinstance(value, int | float | bytes):
            return value
        raise TypeError(f"cannot look into a {type(value).__name__}")

    def _rewrite_record(self, record: Struct) -> Struct:
        changes = {}
        for name, kind in _fields(type(record)).items():
            if (old := getattr(record, name)) and (new := self.rewrite(old, kind)) != old:
                changes[name] = new
        return replace(record, **changes) if changes else record

    def _endpoint(self, endpoint: str) -> Any:
        """Each address is visited once, however many ports it has."""
        address, _, port = endpoint.rpartition(":")
        if port.isdecimal() and len(port) <= MAX_PORT_DIGITS:
            new = self._visit(Privacy.ADDRESS, f"{address}:0")
            if new.endswith(":0"):
                return new[:-1] + port
        return self._visit(Privacy.ADDRESS, endpoint)

    def _batch(self, batch: Batch[Any]) -> Batch[Any]:
        columns = {}
        for path, raw in batch.columns.items():
            kind = _kind_at(type(batch.first), path)
            if kind is None or (kind == Privacy.PATH and _ONLY_PIPES_AND_SOCKETS.fullmatch(raw)):
                columns[path] = raw
                continue
            whole = "command" if kind == Privacy.COMMAND else path
            if whole not in columns:
                values = batch.values_at(whole)
                columns[whole] = encoded([value and self.rewrite(value, kind) for value in values])
        return Batch(self.rewrite(batch.first, Privacy.DROPPED), batch.places, columns)


def _kind_at(record: type, path: str) -> Privacy | None:
    """Return None where a path leads to no text."""
    found = fields_along(record, path)
    assert found
    (owner, name), _ = found
    return _fields(owner).get(name)


@cache
def _fields(record: type) -> dict[str, Privacy]:
    """Return the fields that hold strings or records. A string that declares nothing is dropped."""
    found = {field.name: list(declared_classes(field.type)) for field in fields(record)}
    return {name: kinds[0] or Privacy.DROPPED for name, kinds in found.items() if kinds}


def declared_classes(annotation: Any) -> Iterator[Privacy | None]:
    """Yield the class of each string in a type, or None for a record or an undeclared string."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and isinstance(arguments[1], Privacy):
        yield arguments[1]
    elif origin is Annotated:
        yield from declared_classes(arguments[0])
    elif origin and origin is not Literal:
        for argument in arguments:
            yield from declared_classes(argument)
    elif not origin and annotation not in (int, float, bool, bytes, type(None), ...):
        yield None
