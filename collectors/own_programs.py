"""Starting hangscope's own helper programs, whether the collector is installed or was sent."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from typing import IO

from hangscope.model.parcel.arrival import manifest

_sysconfig_lock = threading.Lock()  # its first use is not safe in two threads at once


def start_module(name: str, output: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start one of our modules in an interpreter of its own, with all its output in one file."""
    return subprocess.Popen(
        [*manifest.python, name] if manifest else [sys.executable, "-P", "-m", name],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=os.environ | manifest.environment if manifest else None,
        pass_fds=manifest.descriptors if manifest else (),
    )


def run_py_spy(arguments: list[str], seconds: float) -> subprocess.CompletedProcess[bytes]:
    """Run py-spy and capture its output. Raises OSError or TimeoutExpired."""
    return subprocess.run(
        [*(manifest.py_spy if manifest else [installed_py_spy()]), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=seconds,
        pass_fds=manifest.descriptors if manifest else (),
    )


def start_py_spy(arguments: list[str], output: int) -> subprocess.Popen[bytes]:
    """Start py-spy in silence, with one more descriptor to write to. Raises OSError."""
    return subprocess.Popen(
        [*(manifest.py_spy if manifest else [installed_py_spy()]), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[output, *(manifest.descriptors if manifest else ())],
    )


def installed_py_spy() -> str:
    with _sysconfig_lock:
        scripts, users = sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")
    folders = (scripts, os.path.dirname(sys.executable), users, os.getenv("PATH", ""))
    return shutil.which("py-spy", path=os.pathsep.join(folders)) or "py-spy"
