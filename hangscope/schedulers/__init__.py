"""From a job id to its nodes and processes: one adapter for each batch scheduler."""

from hangscope.errors import HangscopeError
from hangscope.schedulers.base import Scheduler
from hangscope.schedulers.slurm import Slurm

SCHEDULERS: tuple[Scheduler, ...] = (Slurm(),)


def detect_scheduler() -> Scheduler:
    for scheduler in SCHEDULERS:
        if scheduler.is_available():
            return scheduler
    names = ", ".join(scheduler.name for scheduler in SCHEDULERS)
    raise HangscopeError(
        f"No batch scheduler was found on this machine (looked for {names}).",
        "Run this on a login node, or name the job with --pid PID or --hosts NODES.",
    )
