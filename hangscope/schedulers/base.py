"""What hangscope needs from a batch scheduler."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from hangscope.errors import HangscopeError
from hangscope.model.capture import Job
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


class Scheduler(Protocol):
    name: str

    def is_available(self) -> bool: ...

    def enclosing_job(self) -> str | None:
        """The job that this process runs in."""

    def running_jobs(self) -> dict[str, str]:
        """The user's own: each id, and a line that describes it."""

    def find(self, job_id: str) -> Target:
        """A job in any phase. Raises HangscopeError for one that is unknown."""


def ask(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs one of a scheduler's commands. A failure is the caller's to read."""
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


def unanswered(program: str, reason: str) -> HangscopeError:
    last_line = reason.strip().rpartition("\n")[2]
    return HangscopeError(
        f"The scheduler's {program} failed: {last_line}.",
        "If you know the job's nodes, use `hangscope attach --hosts NODES` instead.",
    )
