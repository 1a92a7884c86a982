"""Telling the program's own frames from those of the system and of installed packages."""

import os
import re

from hangscope.model.capture import Frame

_SYSTEM_MODULE = re.compile(
    r"\[vdso\]|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|gfortran|ifcore\w*|ffi|SegFault)[.-]"
    r"|libhangscope-recorder\."
)
_SYSTEM_FUNCTION = re.compile(
    r"_gfortran_|_?for_(rtl|_)|std::|__gnu_cxx::|__gthread|_start$|__libc_"
)
_SYSTEM_SOURCE = re.compile(r"^/usr/(include|lib)/|/include/(c\+\+|boost)/")
_INSTALLED_MODULE = re.compile(r"^/(usr/(local/)?)?(lib|lib64|s?bin)/|/(site|dist)-packages/")
_INSTALLED_LIBRARY = re.compile(
    r"lib(hdf5|netcdf|pnetcdf|petsc|slepc|HYPRE|mkl|openblas|scalapack|fftw|boost)"
)
_INTERPRETER_MODULE, _INTERPRETER_FUNCTION = re.compile(r"(lib)?python3"), re.compile(r"_*Py[A-Z_]")
_FORTRAN_SOURCE = re.compile(r"\.(f\d*|for|ftn)$", re.IGNORECASE)
_STANDARD_SCRIPT = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_INSTALLED_SCRIPT = re.compile(r"/(site|dist)-packages/")
_RUNTIME_MODULE = re.compile(
    r"(lib)?python\d|lib(mpi|open-|pmix|uc[mpst]|fabric|[gi]?omp)[^/]*\.so|mca_\w+\.so"
)


def module_name(frame: Frame) -> str:
    return os.path.basename(frame.module or "")


def is_system(frame: Frame) -> bool:
    """Return whether a native frame belongs to the C, C++ or Fortran library."""
    return (
        not frame.module
        or bool(_SYSTEM_MODULE.match(module_name(frame)))
        or bool(_SYSTEM_FUNCTION.match(frame.function or ""))
        or bool(_SYSTEM_SOURCE.search(frame.file or ""))
    )


def is_installed(frame: Frame) -> bool:
    """Return whether a native or Python frame belongs to a package, and not to the user's own
    build."""
    if not frame.module:
        return bool(_INSTALLED_SCRIPT.search(frame.file or ""))
    return bool(
        _INSTALLED_MODULE.search(frame.module) or _INSTALLED_LIBRARY.match(module_name(frame))
    )


def is_interpreter(frame: Frame) -> bool:
    """Tells whether a native frame belongs to CPython, or to one of its standard extensions."""
    is_core = _INTERPRETER_MODULE.match(module_name(frame)) or "/lib-dynload/" in (
        frame.module or ""
    )
    return bool(is_core or (frame.module and _INTERPRETER_FUNCTION.match(frame.function or "")))


def is_fortran(frame: Frame) -> bool:
    return bool(_FORTRAN_SOURCE.search(frame.file or ""))


def is_standard_script(frame: Frame) -> bool:
    return bool(_STANDARD_SCRIPT.search(frame.file or ""))


def is_users_source(frame: Frame) -> bool:
    """Return whether a frame has a line that its user may have written.

    An installed application counts, where it has debug info, but no library or interpreter does."""
    if not frame.file or not frame.line:
        return False
    if not frame.module:
        return not is_standard_script(frame) and not is_installed(frame)
    name = module_name(frame)
    is_package = _INSTALLED_LIBRARY.match(name) or _INSTALLED_SCRIPT.search(frame.module)
    return not (is_system(frame) or is_package or _RUNTIME_MODULE.match(name))
