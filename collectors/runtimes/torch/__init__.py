"""Reads PyTorch from outside."""

from ..interface import Runtime
from .version import find_library

TORCH = Runtime("torch", find_library=find_library)
