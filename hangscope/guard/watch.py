"""Guarding a scheduler's job from outside."""

import dataclasses

from hangscope.errors import HangscopeError
from hangscope.guard.loop import Guard
from hangscope.guard.notices import say
from hangscope.guard.settings import Settings
from hangscope.model.capture import Capture
from hangscope.model.verbose import Attempt
from hangscope.sources.live.schedulers.base import Scheduler, Target, UnknownJobError
from hangscope.sources.live.targets import target_of_job

_SUCCESSES = ("COMPLETED", "DONE", "Complete")


class BatchJob:
    longest_poll = 60.0

    def __init__(self, scheduler: Scheduler, first: Target) -> None:
        self._scheduler, self._latest = scheduler, first

    def ask_scheduler(self) -> Target:
        try:
            self._latest = self._scheduler.find(self._latest.job.id)
        except UnknownJobError:
            self._latest = dataclasses.replace(self._latest, phase="finished")
        return self._latest

    def target(self, allocation: Target | None) -> Target | None:
        is_running = allocation and allocation.phase == "running" and not allocation.paused
        return allocation if is_running else None

    def end(self, target: Target | None, capture: Capture | None) -> None:
        self._scheduler.cancel(self._latest.job.id)


def watch_job(scheduler: Scheduler, job_id: str, settings: Settings) -> bool:
    """Until the job ends. True if we ended it."""
    first = target_of_job(job_id, scheduler)
    guard = Guard(BatchJob(scheduler, first), settings, first)
    if first.phase != "finished":
        say(f"watching job {first.job.id} ({first.job.state}). Ctrl-C leaves it running.")
        guard.run()
    if guard.has_ended_job:
        return True
    job = (guard.allocation or first).job
    say(f"job {job.id} has ended.")
    if job.state not in _SUCCESSES:
        with Attempt("read the output", HangscopeError):
            guard.reporter.explain_end(guard.allocation or first)
    return False
