"""Reads a Python interpreter's stacks from outside."""

from ..interface import Runtime
from .reader import PythonReader

PYTHON = Runtime("python", interpreter=PythonReader())
