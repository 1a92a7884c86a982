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
CORE_LIBRARY = re.compile(
    r"libmpi(ch)?(_(abi|ibm|mt|(cray|gnu|intel|nvidia|amd|aocc|pgi)\w*))?[.-]"  # most are Cray's
)
_BINDING_LIBRARY = re.compile(r"libmpi(ch)?_?(fort|f90|cxx|mpifh|usempi|ilp64)|MPI\.\S*so$")
_PROFILER_LIBRARY = re.compile(r"lib(darshan|mpiP|scorep|TAU|ipm|eztrace|mpitrace|VT|caliper)")


@cache
def mpi_function(symbol: str | None) -> str | None:
    """Return MPI_Gather for PMPI_Gather, pmpi_gather_, ompi_gather_f, mpi_gather_f08ts_ and so
    on."""
    match = _ENTRY.fullmatch(symbol or "")
    return f"MPI_{match[match.lastgroup or 0].capitalize()}" if match else None


@cache
def is_core_library(path: str | None) -> bool:
    return bool(CORE_LIBRARY.match(os.path.basename(path or "")))


@cache
def is_binding_library(path: str | None) -> bool:
    return bool(_BINDING_LIBRARY.match(os.path.basename(path or "")))


@cache
def is_profiler_library(path: str | None) -> bool:
    return bool(_PROFILER_LIBRARY.match(os.path.basename(path or "")))


def mpi_entry(frames: Sequence[Frame]) -> tuple[str | None, int | None]:
    """Return the MPI call that the program made, and the index of the outermost frame of that call.

    A profiler's wrapper counts as part of the library, whichever calls it makes itself."""
    name, entry = library_entry(frames)
    if entry is None:
        return None, None
    for at in range(len(frames) - 1, entry, -1):
        if wrapped := _wrapped_by(frames[at]):
            return wrapped, at
    return name, entry


def library_entry(frames: Sequence[Frame]) -> tuple[str | None, int | None]:
    """Return the MPI call that a stack is in, and the index of the library's own outermost frame.

    The outermost name counts, because MPI_Finalize can sit in an internal MPI_Bcast. Outside the
    MPI libraries only well-known names count: programs have routines called mpi_setup."""
    inside = [at for at, frame in enumerate(frames) if is_core_library(frame.module)]
    if not inside:
        linked = [at for at, frame in enumerate(frames) if _is_linked_in(frame.function)]
        # A wrapper that is linked in too calls the name with a P.
        inside = [at for at in linked if (frames[at].function or "").startswith("P")] or linked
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


def _wrapped_by(frame: Frame) -> str | None:
    """Return the MPI call that a profiler's wrapper stands for, if the frame is one.

    Outside MPI's own files, only a wrapper has the exact name of one of its blocking calls."""
    name = mpi_function(frame.function)
    if not name or not frame.module or is_binding_library(frame.module):
        return None
    is_exact = frame.function in (name, f"{name.lower()}_")
    return name if is_exact and meaning_of(name).kind not in ("local", "other") else None


def _is_linked_in(symbol: str | None) -> bool:
    name = mpi_function(symbol)
    if not name or symbol not in (name, f"P{name}"):
        return False
    return meaning_of(name).kind not in ("local", "other")
