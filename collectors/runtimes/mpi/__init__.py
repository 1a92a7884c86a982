"""Reads a blocked MPI call from outside the rank."""

from ..interface import CallReader, Runtime
from .program.python_starts import name_collectives
from .vendors import find_library


def _call_reader() -> CallReader:
    from .reader import MpiReader

    return MpiReader()


MPI = Runtime(
    "mpi", find_library=find_library, call_reader=_call_reader, read_source=name_collectives
)
