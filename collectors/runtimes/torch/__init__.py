"""Reads PyTorch, and the GPUs under it, from outside."""

from ..interface import Runtime
from .device_reader import DeviceReader
from .version import find_library

TORCH = Runtime("torch", find_library=find_library, call_reader=DeviceReader)
