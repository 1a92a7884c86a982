"""The batch schedulers by name, and which of them is in use here."""

import os

from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers.base import Scheduler
from hangscope.sources.live.schedulers.flux import Flux
from hangscope.sources.live.schedulers.grid_engine import GridEngine
from hangscope.sources.live.schedulers.kubernetes import Kubernetes
from hangscope.sources.live.schedulers.lsf import Lsf
from hangscope.sources.live.schedulers.pbs import Pbs
from hangscope.sources.live.schedulers.slurm import Slurm

# Slurm comes first, because it has add-ons that imitate the others' commands and variables.
SCHEDULERS: dict[str, Scheduler] = {
    "slurm": Slurm(),
    "pbs": Pbs(),
    "lsf": Lsf(),
    "flux": Flux(),
    "gridengine": GridEngine(),
    "kubernetes": Kubernetes(),
}
CHOICE = "HANGSCOPE_SCHEDULER"


def choose_scheduler(
    job_id: str | None,
    namespace: str | None = None,
    context: str | None = None,
    selector: str | None = None,
) -> Scheduler:
    """Return Kubernetes for one of its options or for a job such as job/train, and else ours."""
    if namespace or context or selector or "/" in (job_id or ""):
        return Kubernetes(namespace, context, selector)
    return detect_scheduler()


def detect_scheduler() -> Scheduler:
    if enclosing := enclosing_job():
        return enclosing[0]
    if available := _available():
        return available[0]
    names = ", ".join(scheduler.name for scheduler in SCHEDULERS.values())
    raise HangscopeError(
        f"No batch scheduler was found on this machine (looked for {names}).",
        "Run this on a login node, or name the job with --pid PID or --hosts NODES.",
    )


def enclosing_job() -> tuple[Scheduler, str] | None:
    """Return the scheduler and the id of the job that this process runs in."""
    jobs = ((scheduler, scheduler.enclosing_job()) for scheduler in _available())
    return next(((scheduler, job) for scheduler, job in jobs if job), None)


def _available() -> list[Scheduler]:
    chosen = os.getenv(CHOICE, "").lower()
    if not chosen:
        return [scheduler for scheduler in SCHEDULERS.values() if scheduler.is_available()]
    if chosen not in SCHEDULERS:
        raise HangscopeError(
            f"{CHOICE}={chosen!r} names no scheduler.", f"Set it to one of {', '.join(SCHEDULERS)}."
        )
    return [SCHEDULERS[chosen]]
