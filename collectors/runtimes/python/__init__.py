"""Reads a Python interpreter's stacks from outside."""

from ..interface import Runtime
from .reader import PythonReader
from .recording import record_python

PYTHON = Runtime("python", interpreter=PythonReader(), record_answers=record_python)
