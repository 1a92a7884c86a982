"""Reads PyTorch, and the GPUs under it, from outside."""

from ..interface import Runtime
from .device_reader import DeviceReader
from .devices import read_devices
from .recording import record_torch
from .version import find_library

TORCH = Runtime(
    "torch",
    find_library=find_library,
    call_reader=DeviceReader,
    record_answers=record_torch,
    read_node=read_devices,
)
