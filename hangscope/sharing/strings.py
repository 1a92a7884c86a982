"""Visiting every string of a capture, whatever fields the model gains."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

from msgspec import Struct, inspect
from msgspec.structs import replace

from hangscope.model import capture as model

T = TypeVar("T")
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
    result: T = _rewrite(record, "text", visit)
    return result


def _rewrite(value: Any, kind: Kind, visit: Visit) -> Any:
    if isinstance(value, str):
        return visit(kind, value)
    if isinstance(value, Struct):
        changes = {}
        for name, its_kind in _fields(type(value)):
            if (old := getattr(value, name)) and (new := _rewrite(old, its_kind, visit)) != old:
                changes[name] = new
        return replace(value, **changes) if changes else value
    if isinstance(value, list | tuple):
        if kind == "command":
            return visit(kind, tuple(value))
        return type(value)([_rewrite(item, kind, visit) for item in value])
    if isinstance(value, dict):
        if kind == "environment":
            return dict(visit(kind, pair) for pair in value.items())
        return {_rewrite(k, kind, visit): _rewrite(v, kind, visit) for k, v in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"cannot look into a {type(value).__name__}")


@cache
def _fields(record: type) -> list[tuple[str, Kind]]:
    described = inspect.type_info(record)
    assert isinstance(described, inspect.StructType)
    kinds = _KINDS.get(record, {})
    return [(f.name, kinds.get(f.name, "text")) for f in described.fields if _may_be_text(f.type)]


def _may_be_text(described: inspect.Type) -> bool:
    if isinstance(described, inspect.UnionType):
        return any(map(_may_be_text, described.types))
    if isinstance(described, inspect.CollectionType):
        return _may_be_text(described.item_type)
    return not isinstance(described, _WITHOUT_TEXT)
