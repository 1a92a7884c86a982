"""What hangscope needs from a batch scheduler."""

import os
import pwd
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from hangscope.errors import HangscopeError
from hangscope.hosts import is_this_host, unfold_hosts
from hangscope.model.capture import Gap, Job, Log
from hangscope.model.verbose import log
from hangscope.model.wire import Selector

SECONDS = 20
Phase = Literal["pending", "running", "finished"]


@dataclass
class Target:
    """A job, and how to find its processes."""

    job: Job
    uid: int
    selector: Selector
    phase: Phase = "running"
    end_time: float | None = None  # of its time limit, in seconds since the epoch
    allocations: dict[str, str] = field(default_factory=dict)  # Slurm's job id for each host
    start_time: float | None = None
    # On Kubernetes, what goes before a command to run it in each pod that runs.
    exec_commands: dict[str, list[str]] | None = None
    # Where the scheduler keeps the job's output, and not a file.
    read_logs: Callable[[], tuple[list[Log], list[Gap]]] | None = None

    @property
    def paused(self) -> bool:
        """Whether the scheduler has suspended the job, or is ending it."""
        return self.job.interruption is not None

    def leave_out_this_process(self) -> None:
        """Keep a command that runs inside the job from being captured as part of it."""
        here = next(filter(is_this_host, self.job.hosts), None)
        self.selector.observer = (here, os.getpid()) if here else None

    def set_limit(self, limit: float, elapsed: float) -> None:
        self.start_time = time.time() - elapsed
        self.end_time = self.start_time + limit


class UnknownJobError(HangscopeError):
    pass


class Scheduler(Protocol):
    name: str

    def is_available(self) -> bool: ...

    def enclosing_job(self) -> str | None:
        """Return the id of the job that this process runs in."""

    def running_jobs(self) -> dict[str, str]:
        """Return the id of each of the user's running jobs, with a line that describes it."""

    def find(self, job_id: str) -> Target:
        """Return a job in any phase. Raise UnknownJobError, or HangscopeError for no answer."""

    def cancel(self, job_id: str) -> None: ...


class ListedJob(NamedTuple):
    id: str  # as `Scheduler.find` takes it
    user: str
    name: str


@runtime_checkable
class JobLister(Protocol):
    """A scheduler that can list more than the user's own jobs, for `scan`."""

    def list_jobs(self, user: str | None, partition: str | None) -> list[ListedJob]:
        """Return the running jobs of a user in a partition. None stands for all of them."""


def ask(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run one of a scheduler's commands. The caller checks its exit status."""
    log.debug("asking the scheduler: %s", " ".join(command))
    try:
        return subprocess.run(
            command,
            env=environment and {**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise unanswered(command[0], f"no answer in {SECONDS} s") from None
    except OSError as error:
        raise unanswered(command[0], error.strerror or "it did not start") from None


def answer(command: Sequence[str]) -> str:
    done = ask(command)
    if done.returncode:
        raise unanswered(command[0], done.stderr)
    return done.stdout


def check_id(job_id: str, pattern: str, scheduler: str, examples: str) -> None:
    if not re.fullmatch(pattern, job_id, re.ASCII):
        raise HangscopeError(f"{job_id!r} is not a {scheduler} job id.", f"Write it as {examples}.")


def checked_hosts(names: Iterable[str]) -> list[str]:
    unique = [name for name in dict.fromkeys(names) if name not in ("", "-")]
    return unfold_hosts(",".join(unique)) if unique else []


def clock_seconds(text: str) -> float | None:
    """Parse [[hours:]minutes:]seconds. Return None for anything else, such as INFINITY."""
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,2}", text):
        return None
    return float(sum(int(part) * 60**place for place, part in enumerate(text.split(":")[::-1])))


def uid_of(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise HangscopeError(
            f"The job's owner, {user!r}, has no account on this machine.",
            "Run this on a login node of the job's cluster.",
        ) from None


def unknown_job(scheduler: str, job_id: str, listing: str) -> UnknownJobError:
    return UnknownJobError(
        f"{scheduler} knows no job {job_id}.",
        f"`{listing}` lists yours. For a job that has ended, use `hangscope analyze LOGFILE`.",
    )


def unanswered(program: str, reason: str) -> HangscopeError:
    last_line = reason.strip().rpartition("\n")[2]
    return HangscopeError(
        f"The scheduler's {program} failed: {last_line}.",
        "If you know the job's nodes, use `hangscope attach --hosts NODES` instead.",
    )
