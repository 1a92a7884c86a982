"""Flux, through `flux jobs --format`."""

import os
import shutil

from hangscope.hosts import unfold_hosts
from hangscope.model.capture import Job
from hangscope.model.wire import Selector
from hangscope.sources.live.schedulers.base import (
    Phase,
    Target,
    answer,
    ask,
    check_id,
    unanswered,
    unknown_job,
)

_FIELDS = ("id.f58", "state", "userid", "username", "nodelist", "t_run", "expiration", "name")
_LIST = ["jobs", "-n", "-o", "|".join(f"{{{name}}}" for name in _FIELDS)]
_PHASES: dict[str, Phase] = {"RUN": "running", "CLEANUP": "running", "INACTIVE": "finished"}
_F58 = "\u0192"  # starts an id; a plain f where the locale is not UTF-8


class Flux:
    name = "Flux"

    def is_available(self) -> bool:
        return shutil.which("flux") is not None

    def enclosing_job(self) -> str | None:
        """Return the job's id. A batch script has none in its environment, so Flux is asked."""
        if "FLUX_JOB_ID" in os.environ or "FLUX_URI" not in os.environ:
            return os.getenv("FLUX_JOB_ID")
        return ask(["flux", "getattr", "jobid"]).stdout.strip() or None

    def running_jobs(self) -> dict[str, str]:
        targets = parse_targets(answer(["flux", *_LIST, "--filter=running"]))
        return {target.job.id: target.job.name for target in targets}

    def find(self, job_id: str) -> Target:
        check_id(job_id, rf"[\w{_F58}][\w.-]*", self.name, f"{_F58}3ETxsR9H or f3ETxsR9H")
        done = ask(["flux", *_LIST, job_id])
        targets = parse_targets(done.stdout)
        if not targets and "FLUX_URI" in os.environ:
            targets = parse_targets(ask(["flux", "--parent", *_LIST, job_id]).stdout)
        if targets:
            return targets[0]
        if done.returncode and "unknown" not in done.stderr.lower():
            raise unanswered("flux jobs", done.stderr)
        raise unknown_job(self.name, job_id, "flux jobs")

    def cancel(self, job_id: str) -> None:
        answer(["flux", "cancel", job_id])


def parse_targets(text: str) -> list[Target]:
    rows = (line.split("|", len(_FIELDS) - 1) for line in text.split("\n"))
    return [_target(*row) for row in rows if len(row) == len(_FIELDS) and row[2].isdecimal()]


def _target(
    job_id: str, state: str, uid: str, user: str, nodes: str, start: str, end: str, name: str
) -> Target:
    job = Job(job_id, name, Flux.name, user, state=state)
    job.hosts = unfold_hosts(nodes) if nodes else []
    selector = Selector({"FLUX_JOB_ID": [_F58 + job_id[1:], "f" + job_id[1:]]})
    target = Target(job, int(uid), selector, _PHASES.get(state, "pending"))
    job.interruption = "completing" if state == "CLEANUP" else None
    if state == "RUN" and float(end or 0):
        target.start_time, target.end_time = float(start), float(end)
    return target
