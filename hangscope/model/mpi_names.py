"""Telling MPI's functions and libraries by name, through every language binding."""

import os
import re
from collections.abc import Sequence
from functools import cache

from hangscope.model.calls import meaning_of
from hangscope.model.capture import Frame

_ENTRY = re.compile(
    r"(?:p?mpi_(?P<plain>[a-z][a-z0-9_]*?)(?:_c)?(?:_f08(?:ts)?(?:_large)?|_fts|_f)?_{0,2}"
    r"|ompi_(?P<fortran>[a-z_]+)_f|(?:ompi_mpi|MPII)_(?P<body>finalize|init|init_thread))",
    re.IGNORECASE,
)
CORE_LIBRARY = re.compile(r"libmpi(ch|_abi|_cray|_gnu\w*|_intel\w*|_nvidia|_ibm|_mt)?[.-]")
_BINDING_LIBRARY = re.compile(r"libmpi(ch)?_?(fort|f90|cxx|mpifh|usempi|ilp64)|MPI\.\S*so$")


@cache
def mpi_function(symbol: str | None) -> str | None:
    """MPI_Gather for PMPI_Gather, pmpi_gather_, ompi_gather_f, mpi_gather_f08ts_ and so on."""
    match = _ENTRY.fullmatch(symbol or "")
    return f"MPI_{match[match.lastgroup or 0].capitalize()}" if match else None


@cache
def is_core_library(path: str | None) -> bool:
    return bool(CORE_LIBRARY.match(os.path.basename(path or "")))


@cache
def is_binding_library(path: str | None) -> bool:
    return bool(_BINDING_LIBRARY.match(os.path.basename(path or "")))


def mpi_entry(frames: Sequence[Frame]) -> tuple[str | None, int | None]:
    """The MPI call that a stack is in, and the index of the library's outermost frame.

    The outermost name counts, because MPI_Finalize can sit in an internal MPI_Bcast. Outside the
    MPI libraries only well-known names count: programs have routines called mpi_setup.
    """
    inside = [at for at, frame in enumerate(frames) if is_core_library(frame.module)]
    inside = inside or [at for at, frame in enumerate(frames) if _is_linked_in(frame.function)]
    if not inside:
        return None, None
    last = inside[-1]
    while last + 1 < len(frames) and is_binding_library(frames[last + 1].module):
        last += 1
    # The C name comes first: it is the one whose arguments are read.
    for frame in (frames[inside[-1]], *frames[last : inside[-1] : -1]):
        if name := mpi_function(frame.function):
            return name, inside[-1]
    return None, inside[-1]


def _is_linked_in(symbol: str | None) -> bool:
    name = mpi_function(symbol)
    if not name or symbol not in (name, f"P{name}"):
        return False
    return meaning_of(name).kind not in ("local", "other")
