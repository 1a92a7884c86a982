"""How the launches end that a job's script starts during the window.

A script of short steps and one that retries a failing step differ only in this. The kernel tells an
exit status to the parent alone, so a perf event notes the launcher's argument to `_Exit`.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence

from hangscope.model.capture import Process
from hangscope.model.roles import WRAPPERS, is_launcher
from hangscope.model.verbose import Attempt

from ..arch.registry import HOST
from ..target import procfs
from ..target.elf import exported_address
from ..target.live import open_file_of
from ..target.perf_events import RefusedError, Sampling, sampling

POLL_SECONDS = 0.02
MAX_CPU_SHARE = 0.02
MAX_WATCHED = 4  # at once, since each takes locked memory that the profile needs
C_LIBRARIES = ("libc.", "libc-", "ld-musl")


class _Launcher:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._program: str | None = None
        self._events = contextlib.ExitStack()
        self._exit: Sampling | None = None

    def follow(self) -> None:
        """Watches the program that it runs now, since `mpirun` may replace itself with another."""
        program = procfs.link(f"/proc/{self._pid}/exe")
        if program in (None, self._program):
            return
        self.close()
        with Attempt("watch a launcher's exit", OSError, RefusedError):
            if not (address := _exit_function(self._pid)):
                return  # its C library is not loaded yet
            self._exit = self._events.enter_context(sampling(self._pid, at=address))
        self._program = program

    def status(self) -> int | None:
        """None until it exits, and for one that a signal ended."""
        samples = self._exit.wait(0) if self._exit else []
        return samples[0].registers[HOST.first_argument] & 0xFF if samples else None

    def close(self) -> None:
        self._events.close()
        self._exit = None


class LaunchExits:
    """Looks at the children of the job's scripts from a thread of its own, until `stop`."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self.launchers: set[int] = set()
        self.statuses: list[int] = []  # in the order of the exits
        self._scripts = _scripts_among(processes)
        self._watched: dict[int, _Launcher] = {}
        self._stopped = threading.Event()
        if self._scripts:
            threading.Thread(target=self._poll, daemon=True).start()

    def stop(self) -> None:
        """Does not wait for the thread, which a dead filesystem may hold."""
        self._stopped.set()

    def _poll(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            start = time.thread_time()
            running = {pid for script in self._scripts for pid in _launchers_below(script)}
            pause = max(POLL_SECONDS, (time.thread_time() - start) / MAX_CPU_SHARE)
            self._update(running)
        self._update(set())

    def _update(self, running: set[int]) -> None:
        for pid in self._watched.keys() - running:
            launcher = self._watched.pop(pid)
            if (status := launcher.status()) is not None:
                self.statuses.append(status)
            launcher.close()
        self.launchers = self.launchers | running  # a new set, since another thread reads it
        for pid in sorted(running - self._watched.keys())[: MAX_WATCHED - len(self._watched)]:
            self._watched[pid] = _Launcher(pid)
        for launcher in self._watched.values():
            launcher.follow()


def _scripts_among(processes: Sequence[Process]) -> list[int]:
    """The processes that belong to no launch. Parents must come before their children."""
    launched: set[int] = set()
    for process in processes:
        if process.role != "other" or process.parent in launched:
            launched.add(process.pid)
    return [process.pid for process in processes if process.pid not in launched]


def _launchers_below(pid: int) -> Iterator[int]:
    for child in procfs.children(pid):
        name = procfs.read(f"/proc/{child}/comm").strip()
        # Only Python is known by its command, and reading one can block.
        command = procfs.read(f"/proc/{child}/cmdline") if "python" in name else ""
        if is_launcher(name, command.split("\0")):
            yield child
        elif WRAPPERS.fullmatch(name):
            yield from _launchers_below(child)


def _exit_function(pid: int) -> int | None:
    mappings = procfs.parse_mappings(procfs.read(f"/proc/{pid}/maps"))
    of_libc = [each for each in mappings if os.path.basename(each.path).startswith(C_LIBRARIES)]
    if not any("x" in mapping.permissions for mapping in of_libc):
        return None
    with open(open_file_of(pid, of_libc[0].path), "rb") as file:
        address = exported_address(file.fileno(), b"_Exit")
    return of_libc[0].start + address if address else None
