"""Seeing through the stubs at which `hangscope run --record` points a program's imports."""

import struct
from typing import NamedTuple

from .interface import Target

RECORDER_NAME = "libhangscope-recorder.so"
_STUB = struct.Struct("<24x4si")  # as recorder/native/stubs.S has it
_BINDING = struct.Struct("<Q20x?3x")


class Binding(NamedTuple):
    target: int  # the function that the import would have reached
    was_called: bool


def binding_of(target: Target, path: str, address: int) -> Binding | None:
    """Return the binding if a stub begins at a real address, which may lie in the file `path`."""
    if RECORDER_NAME not in path or address % _STUB.size:
        return None
    stub = target.read(address, _STUB.size)
    mark, distance = _STUB.unpack(stub) if len(stub) == _STUB.size else (b"", 0)
    if mark != b"stub":
        return None
    data = target.read(address + _STUB.size - 4 + distance, _BINDING.size)
    return Binding(*_BINDING.unpack(data)) if len(data) == _BINDING.size else None
