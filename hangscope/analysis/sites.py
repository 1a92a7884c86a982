"""Where a thread is, in its user's terms: the source line, and the communication call."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache

from hangscope.analysis.torch import torch_call
from hangscope.model.capture import Frame, Stack
from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_entry, mpi_function

_RUNTIME_MODULE = re.compile(
    r"\[vdso\]|ld-|python3|mca_|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+"
    r"|c\+\+|gfortran|ifcore\w*|icaf|caf\w*|gomp|iomp5|omp|python3|ffi|open-\w+|pmi\w*|event\w*"
    r"|uc[mpst]\w*|fabric|\w+-fi|ibverbs|psm\w*|torch\w*|c10\w*|gloo|nccl|cuda\w*|SegFault)[.-]"
)
_RUNTIME_FUNCTION = re.compile(
    r"_gfortran_|_?for_(rtl|_)|GOMP_|__kmp|_*Py[A-Z_]|std::|__gnu_cxx::|__gthread|MPI::|_start$"
    r"|__libc_|sync_images_internal|finalize_internal"
)
_INSTALLED_MODULE = re.compile(r"^/(usr/(local/)?)?(lib|lib64|s?bin)/|/(site|dist)-packages/")
_INSTALLED_LIBRARY = re.compile(r"lib(hdf5|netcdf|pnetcdf|petsc|mkl|openblas|scalapack|fftw|boost)")
_SYSTEM_SOURCE = re.compile(r"^/usr/(include|lib)/|/include/(c\+\+|openmpi|mpich|boost)/")
_PYTHON_RUNTIME = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_PYTHON_COMMUNICATION = re.compile(r"/(site|dist)-packages/(mpi4py|torch)/")
_PYTHON_INSTALLED = re.compile(r"/(site|dist)-packages/")
_PICKLED_REDUCTION = re.compile(r"mpi4py_3MPI_\w+omm_\d+(allreduce|reduce|scan|exscan) ")


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    location: Frame | None
    names: str  # every function and file, innermost first, for signatures to search
    has_user_code: bool
    interrupted: Frame | None  # what a signal interrupted, if a handler is running
    torch_call: str | None
    in_mpi: bool
    emulated_call: str | None  # a collective that the binding builds from messages


@lru_cache(maxsize=1 << 14)
def site_of(native: Stack, python: Stack) -> Site:
    _, entry = mpi_entry(native)
    outside = [f for f in native[0 if entry is None else entry + 1 :] if not _is_runtime(f)]
    own = [frame for frame in outside if not _is_installed(frame)]
    scripts = [f for f in python if not _PYTHON_RUNTIME.search(f.file or "")]
    own_scripts = [f for f in scripts if not _PYTHON_INSTALLED.search(f.file or "")]
    applications = [f for f in scripts if not _PYTHON_COMMUNICATION.search(f.file or "")]
    location = next(iter(own_scripts or applications or own or outside or python), None)
    names = " < ".join(
        f"{frame.function or '?'} ({os.path.basename(frame.module or frame.file or '')})"
        for frame in (*native, *python)
    )
    handled = next((at for at, frame in enumerate(native) if frame.interrupted), None)
    interrupted = None
    if handled is not None:
        interrupted = next((f for f in native[handled:] if not _is_runtime(f)), native[handled])
    emulated = _PICKLED_REDUCTION.search(names)
    return Site(
        location,
        names,
        bool(own or own_scripts),
        interrupted,
        torch_call(names, python),
        entry is not None,
        emulated and f"MPI_{emulated[1].capitalize()}",
    )


def place(frame: Frame | None) -> str:
    """solver.f90:41, or the best that is known."""
    if frame is None:
        return ""
    if frame.file and frame.line:
        return f"{os.path.basename(frame.file)}:{frame.line}"
    return frame.function or f"{os.path.basename(frame.module or '?')}+{frame.offset or 0:#x}"


def _is_runtime(frame: Frame) -> bool:
    return (
        not frame.module
        or is_core_library(frame.module)
        or is_binding_library(frame.module)
        or "/lib-dynload/" in frame.module
        or bool(_RUNTIME_MODULE.match(os.path.basename(frame.module)))
        or bool(_RUNTIME_FUNCTION.match(frame.function or ""))
        or bool(_SYSTEM_SOURCE.search(frame.file or ""))
        or (not frame.file and mpi_function(frame.function) is not None)
    )


def _is_installed(frame: Frame) -> bool:
    module = frame.module or ""
    return bool(
        _INSTALLED_MODULE.search(module) or _INSTALLED_LIBRARY.match(os.path.basename(module))
    )
