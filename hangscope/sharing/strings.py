"""Visiting every string of a capture, whatever fields the model gains."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Literal, TypeVar

from msgspec import Struct, inspect
from msgspec.structs import replace

from hangscope.model import capture as model
from hangscope.model.folding.batches import Batch, encoded, fields_along
from hangscope.model.folding.nodes import FoldedNode
from hangscope.model.folding.outlines import FoldedNodes

T = TypeVar("T")
MAX_PORT_DIGITS = 5
_ONLY_PIPES_AND_SOCKETS = re.compile(rb'\[(?:"(?:pipe|socket):\[\d++\]",?+)*+\]')
Kind = Literal[
    "text", "code", "path", "code-path", "folder", "host", "hosts", "user", "account", "endpoint",
    "interface", "ranks", "launch", "command", "environment",
]  # fmt: skip
# A command line and an environment are visited whole: one word says what the next is.
Visit = Callable[[Kind, Any], Any]

# A field that is not here is text, which gets the most suspicious treatment.
_KINDS: dict[type, dict[str, Kind]] = {
    model.Frame: {"function": "code", "file": "code-path", "module": "code-path"},
    model.Scope: {"names": "code"},
    model.Variables: {"values": "code"},
    model.Block: dict.fromkeys(("names", "counters", "index"), "code"),
    model.Excerpt: {"file": "code-path", "unset": "code"},
    model.Communicator: {"members": "ranks"},
    model.Call: {"name": "code"},
    model.PendingCollective: {"name": "code"},
    model.MpiState: {"called": "code", "never_called": "code"},
    model.IssuedCall: {"name": "code", "dtype": "code"},
    model.GroupHistory: {"backend": "code"},
    model.PythonWait: {"lock": "code"},
    model.Gpu: {"name": "code", "fault": "code"},
    model.Syscall: {"name": "code", "path": "path"},
    model.Thread: {"name": "code", "state": "code", "wchan": "code"},
    model.Socket: {"local": "endpoint", "remote": "endpoint", "state": "code"},
    model.File: {"target": "path"},
    model.Library: {"vendor": "code", "version": "code", "path": "code-path", "fabric": "code"},
    model.Process: {
        "name": "code",
        "state": "code",
        "world": "launch",
        "command": "command",
        "executable": "code-path",
        "affinity": "ranks",
    },
    model.LockWait: {"holder_name": "code"},
    model.Mount: {"point": "folder", "filesystem": "code"},
    model.Interface: {"addresses": "interface"},
    model.Machine: dict.fromkeys(
        ("architecture", "cpu_vendor", "cpu_model", "kernel", "os", "fabric_devices"), "code"
    ),
    model.Log: {"path": "path"},
    model.Gap: {"hosts": "hosts", "ranks": "ranks"},
    model.Node: {"host": "host", "environments": "environment", "limits": "code"},
    model.Job: {
        "scheduler": "code",
        "state": "code",
        "user": "user",
        "account": "account",
        "hosts": "host",
        "outputs": "path",
    },
    model.Capture: {"silent_hosts": "host"},
}
_WITHOUT_TEXT = (
    inspect.IntType,
    inspect.FloatType,
    inspect.BoolType,
    inspect.NoneType,
    inspect.LiteralType,
)


def rewritten(record: T, visit: Visit) -> T:
    """A copy with each string as `visit` returns it. What does not change is shared."""
    copy: T = _Rewriter(visit).rewrite(record, "text")
    return copy


def visit_strings(capture: model.Capture, visit: Visit) -> None:
    """Those that `rewritten` would visit, each at least once."""
    rewriter = _Rewriter(visit)
    if isinstance(capture.nodes, FoldedNodes):
        rewriter.rewrite(replace(capture, nodes=[]), "text")
        for outline in capture.nodes.outlines:
            rewriter.folded_node(outline.folded())
    else:
        rewriter.rewrite(capture, "text")


class _Rewriter:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        # Every node has much the same stacks, source and calls.
        self._rewrite_value = lru_cache(maxsize=1 << 16)(self._rewrite_record)

    def folded_node(self, folded: FoldedNode) -> FoldedNode:
        return FoldedNode(
            self.rewrite(folded.node, "text"),
            list(map(self._batch, folded.processes)),
            list(map(self._batch, folded.mpi_states)),
        )

    def rewrite(self, value: Any, kind: Kind) -> Any:
        if isinstance(value, str):
            return self._endpoint(value) if kind == "endpoint" else self._visit(kind, value)
        if isinstance(value, model.Value):
            return self._rewrite_value(value)
        if isinstance(value, Struct):
            return self._rewrite_record(value)
        if isinstance(value, list | tuple):
            if kind == "command":
                return self._visit(kind, tuple(value))
            return type(value)([self.rewrite(item, kind) for item in value])
        if isinstance(value, dict):
            if kind == "environment":
                return dict(self._visit(kind, pair) for pair in value.items())
            return {self.rewrite(k, kind): self.rewrite(v, kind) for k, v in value.items()}
        if isinstance(value, FoldedNodes):
            return FoldedNodes(self.folded_node(outline.folded()) for outline in value.outlines)
        if value is None or isinstance(value, int | float):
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
            new = self._visit("endpoint", f"{address}:0")
            if new.endswith(":0"):
                return new[:-1] + port
        return self._visit("endpoint", endpoint)

    def _batch(self, batch: Batch[Any]) -> Batch[Any]:
        columns = {}
        for path, raw in batch.columns.items():
            kind = _kind_at(type(batch.first), path)
            if kind is None or (kind == "path" and _ONLY_PIPES_AND_SOCKETS.fullmatch(raw)):
                columns[path] = raw
                continue
            whole = "command" if kind == "command" else path
            if whole not in columns:
                values = batch.values_at(whole)
                columns[whole] = encoded([value and self.rewrite(value, kind) for value in values])
        return Batch(self.rewrite(batch.first, "text"), batch.places, columns)


def _kind_at(record: type, path: str) -> Kind | None:
    """None where a path leads to no text."""
    found = fields_along(record, path)
    assert found
    (owner, name), _ = found
    return _fields(owner).get(name)


@cache
def _fields(record: type) -> dict[str, Kind]:
    described = inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    kinds = _KINDS.get(record, {})
    return {f.name: kinds.get(f.name, "text") for f in described.fields if _may_be_text(f.type)}


def _may_be_text(described: inspect.Type) -> bool:
    if isinstance(described, inspect.UnionType):
        return any(map(_may_be_text, described.types))
    if isinstance(described, inspect.CollectionType):
        return _may_be_text(described.item_type)
    return not isinstance(described, _WITHOUT_TEXT)
