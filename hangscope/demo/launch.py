"""Starting and ending a demo job."""

import contextlib
import ctypes
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from hangscope.errors import HangscopeError
from hangscope.sources.live.launchers import family_of

DEFAULT_CASE = "root-stuck-in-gather"
PLAIN_PROGRAMS = {"producer-gone": "loader.py", "asyncio": "tasks.py"}  # these need no MPI
CASES = (
    DEFAULT_CASE,
    "recv-cycle",
    "send-cycle",
    "wait-cycle",
    "tag-mismatch",
    "message-never-sent",
    "collective-mismatch",
    "collective-skipped",
    "communicator-mismatch",
    "file-lock",
    "straggler",
    *PLAIN_PROGRAMS,
)
RANKS = 4
PR_SET_PDEATHSIG = 1
START_SECONDS = 60
_INSTALL = "Install the demo's MPI: in hangscope's folder, run `pip install '.[demo]'`."
_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "HYDRA_LAUNCHER": "fork",  # stay on this node, even inside an allocation
    "HYDRA_RMK": "user",
}


@contextlib.contextmanager
def hanging_job(case: str) -> Iterator[int]:
    """Yield the launcher's pid, once every rank has reached the part that hangs."""
    if case not in CASES:
        raise HangscopeError(f"There is no demo {case!r}.", f"Choose from {', '.join(CASES)}.")
    is_plain = case in PLAIN_PROGRAMS
    starter = [] if is_plain else [_mpiexec(), "-n", str(RANKS)]
    source, arguments = (PLAIN_PROGRAMS[case], []) if is_plain else ("solver.py", [case])
    with tempfile.TemporaryDirectory(prefix="hangscope-demo-") as name:
        folder = Path(name)
        # From a copy, as a user's own program would be: not inside an installed package.
        program = shutil.copy(Path(__file__).with_name(source), folder)
        with (folder / "solver.log").open("wb") as log:
            launcher = subprocess.Popen(
                [*starter, sys.executable, program, *arguments, str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | _SETTINGS | {"TMPDIR": name},
                start_new_session=True,
                preexec_fn=_end_with_parent,
            )
        try:
            _await_ranks(launcher, folder, 1 if is_plain else RANKS)
            yield launcher.pid
        finally:
            _end(launcher)


def _mpiexec() -> str:
    folders = (sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), os.getenv("PATH", ""))
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join(folders))
    if not mpiexec or not importlib.util.find_spec("mpi4py"):
        raise HangscopeError("The demo needs mpi4py and an MPI library.", _INSTALL)
    return mpiexec


def _end_with_parent() -> None:
    """Have the launcher end when the demo is killed, so that its ranks do not spin for ever."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _await_ranks(launcher: subprocess.Popen[bytes], folder: Path, ranks: int) -> None:
    end = time.monotonic() + START_SECONDS
    while len(list(folder.glob("ready-*"))) < ranks:
        if launcher.poll() is not None or time.monotonic() > end:
            lines = (folder / "solver.log").read_text(errors="replace").strip().splitlines()
            raise HangscopeError(f"The demo job did not start: {' '.join(lines[-3:])}", _INSTALL)
        time.sleep(0.05)


def _end(launcher: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.Error):
        family = family_of(psutil.Process(launcher.pid))[1:]
        launcher.terminate()
        for survivor in psutil.wait_procs(family, timeout=1)[1]:
            with contextlib.suppress(psutil.Error):
                survivor.kill()
    launcher.kill()
    launcher.wait()
