"""Compiling the library. It needs a C compiler, and no MPI."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from ..target.recorder_stubs import RECORDER_NAME
from .functions import c_table

SOURCES = Path(__file__).parent / "native"
# Not $CC first: on a cluster that is often a wrapper, which links MPI or a profiler in.
COMPILERS = ("gcc", "clang", "cc")
SECONDS = 120
_FLAGS = (
    *("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"),
    # With no library and no symbol versions, no node or container can fail to load it.
    *("-nostdlib", "-ffreestanding", "-fno-stack-protector", "-U_FORTIFY_SOURCE"),
    *("-mgeneral-regs-only", "-Wl,-z,defs", "-Wl,-z,now", "-Wl,-z,noexecstack"),
)


class BuildError(Exception):
    pass


def library_name() -> str:
    """Return the library's file, in a folder whose name changes whenever the library would."""
    digest = hashlib.sha256(repr((_FLAGS, c_table())).encode())
    for path in sorted(SOURCES.iterdir()):
        digest.update(path.read_bytes())
    return f"recorder-{os.uname().machine}-{digest.hexdigest()[:12]}/{RECORDER_NAME}"


def build_library(output: Path) -> None:
    """Build the library with the first compiler that can. Raises BuildError."""
    failure = BuildError(f"no C compiler ({', '.join(COMPILERS)}) is in PATH")
    for compiler in filter(None, map(shutil.which, COMPILERS)):
        try:
            return compile_library(compiler, output, os.uname().machine)
        except BuildError as error:
            failure = error
    raise failure


def compile_library(compiler: str, output: Path, machine: str) -> None:
    """Build the library with one compiler, which makes code for `machine`. Raises BuildError."""
    sources = sorted(path for path in SOURCES.iterdir() if path.suffix in (".c", ".S"))
    flags = [*_FLAGS, *["-mno-outline-atomics"] * (machine == "aarch64")]
    command = [compiler, *flags, f"-DFUNCTIONS={c_table()}", *sources, "-o", output]
    try:
        done = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"{compiler} could not be run ({type(error).__name__})") from None
    if done.returncode:
        lines = done.stderr.splitlines()
        reason = next((line for line in lines if "error" in line), "".join(lines[-1:]))
        raise BuildError(f"{compiler} failed: {reason.strip() or f'status {done.returncode}'}")
