"""Guarding a command that we started."""

import contextlib
import copy
import getpass
import os
import signal
import threading
import time

import psutil

from hangscope.errors import HangscopeError
from hangscope.guard.ending import end_family, end_survivors, is_alive
from hangscope.guard.loop import Guard
from hangscope.guard.notices import say
from hangscope.guard.reporter import NO_LOG, Reporter
from hangscope.guard.settings import Settings, StartedCommand
from hangscope.model.capture import Capture, Job
from hangscope.model.verbose import Attempt
from hangscope.model.wire import Selector
from hangscope.sources.live.launchers import follow_launchers, sruns_under, step_under
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.schedulers.registry import enclosing_job

_NO_FAILURES = (0, -signal.SIGINT, -signal.SIGPIPE)


class Command:
    """Only its own processes: a job script may run several commands side by side."""

    longest_poll = 300.0

    def __init__(self, launch: StartedCommand, root: psutil.Process, settings: Settings) -> None:
        self._launch, self._root, self._settings = launch, root, settings

    def ask_scheduler(self) -> Target | None:
        enclosing = enclosing_job()
        found = enclosing[0].find(enclosing[1]) if enclosing else step_under(self._root)
        # Our command runs, so a job id that says otherwise is left over from another.
        return found if found and found.phase == "running" else None

    def target(self, allocation: Target | None) -> Target | None:
        if not allocation and sruns_under(self._root):
            allocation = self.ask_scheduler()
            if not allocation:
                return None  # srun waits in the queue
        if allocation and allocation.paused:
            return None
        name = os.path.basename(self._launch.command[0])
        job = copy.copy(allocation.job) if allocation else Job(str(self._root.pid), name)
        job.user = getpass.getuser()
        job.outputs = list(self._launch.logs) or job.outputs
        selector = Selector({name: [value] for name, value in self._launch.marker.items()})
        allocations = allocation.allocations if allocation else {}
        if allocations:  # all that is known of a task that hides its environment
            selector.environment["SLURM_JOB_ID"] = sorted(set(allocations.values()))
        return follow_launchers(
            self._root, Target(job, os.getuid(), selector, allocations=allocations)
        )

    def end(self, target: Target | None, capture: Capture | None) -> None:
        end_family(self._root)
        if target and capture:
            end_survivors(target, capture, self._settings.transport)


def guard_command(launch: StartedCommand, settings: Settings, pid: int, news: int) -> bool:
    """True if it ended the job."""
    guard = None
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        guard = Guard(Command(launch, root, settings), settings, None)
        threading.Thread(target=guard.run, daemon=True).start()
    status = os.read(news, 16)
    if guard:
        # With no status, the supervisor was killed, and the job still needs its guard.
        while not status and is_alive(root):
            time.sleep(0.5)
        guard.over.set()
        guard.busy.acquire()
        if guard.has_ended_job:
            return True
    if status and int(status) not in _NO_FAILURES:
        _explain_failure(launch, settings)
    return False


def _explain_failure(launch: StartedCommand, settings: Settings) -> None:
    if not launch.logs:
        say(NO_LOG)
        return
    job = Job(os.path.basename(launch.command[0]), outputs=list(launch.logs))
    with Attempt("read the output", HangscopeError):
        # What earlier commands of the job script wrote is not this one's failure.
        Reporter(settings).explain_failure(job, starts=launch.logs)
