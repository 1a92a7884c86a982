"""Grid Engine and its descendants, through `qstat -xml`."""

import getpass
import os
import re
import shutil
import time
from datetime import datetime
from typing import NamedTuple
from xml.etree import ElementTree

from hangscope.errors import HangscopeError
from hangscope.model.capture import Job
from hangscope.model.wire import Selector
from hangscope.sources.live.schedulers.base import (
    Target,
    answer,
    ask,
    check_id,
    checked_hosts,
    clock_seconds,
    uid_of,
    unanswered,
    unknown_job,
)

_LIMITS = ("h_rt", "s_rt")


class Slot(NamedTuple):
    number: str
    task: str
    name: str
    state: str
    queue: str  # queue@host; empty for a job that waits
    start: str
    limits: list[str]

    @property
    def id(self) -> str:
        return f"{self.number}.{self.task}" if self.task else self.number


class GridEngine:
    name = "Grid Engine"

    def is_available(self) -> bool:
        return all(map(shutil.which, ("qstat", "qconf")))

    def enclosing_job(self) -> str | None:
        job, task = os.getenv("JOB_ID"), os.getenv("SGE_TASK_ID")
        if not job or not task:
            return None
        return f"{job}.{task}" if task.isdecimal() else job

    def running_jobs(self) -> dict[str, str]:
        return {slot.id: slot.name for slot in _slots_of(getpass.getuser()) if slot.queue}

    def find(self, job_id: str) -> Target:
        check_id(job_id, r"\d+(\.\d+)?", self.name, "4711 or 4711.3")
        number = job_id.partition(".")[0]
        done = ask(["qstat", "-j", number])
        owner = re.search(r"^owner: +(\S+)", done.stdout, re.MULTILINE)
        if not owner and "do not exist" not in done.stdout + done.stderr:
            raise unanswered("qstat", done.stderr)
        listed = _slots_of(owner[1]) if owner else []
        slots = [slot for slot in listed if job_id in (slot.number, slot.id)]
        if not owner or not slots:
            raise unknown_job(self.name, job_id, "qstat")
        if len({slot.id for slot in slots}) > 1:
            raise HangscopeError(
                f"Job {job_id} is an array.", f"Name one task, as in {slots[0].id}."
            )
        return _target(slots, owner[1])

    def cancel(self, job_id: str) -> None:
        answer(["qdel", job_id])


def parse_slots(text: str) -> list[Slot]:
    return [
        Slot(
            job.findtext("JB_job_number", ""),
            job.findtext("tasks", ""),
            job.findtext("JB_name", ""),
            job.findtext("state", ""),
            job.findtext("queue_name", ""),
            job.findtext("JAT_start_time", ""),
            [r.text or "" for r in job.iter("hard_request") if r.get("name") in _LIMITS],
        )
        for job in ElementTree.fromstring(text).iter("job_list")
    ]


def _slots_of(user: str) -> list[Slot]:
    try:
        return parse_slots(answer(["qstat", "-xml", "-g", "dt", "-r", "-s", "prs", "-u", user]))
    except ElementTree.ParseError as error:
        raise unanswered("qstat", f"its XML is broken ({error})") from None


def _target(slots: list[Slot], owner: str) -> Target:
    first = slots[0]
    hosts = checked_hosts(slot.queue.partition("@")[2] for slot in slots)
    job = Job(first.id, first.name, GridEngine.name, owner, state=first.state, hosts=hosts)
    variables = {"JOB_ID": [first.number], "SGE_TASK_ID": [first.task or "undefined"]}
    target = Target(job, uid_of(owner), Selector(variables), "running" if hosts else "pending")
    if "d" in first.state:
        job.interruption = "completing"
    elif re.search("[sST]", first.state):
        job.interruption = "suspended"
    if hosts and first.start:
        queue = ask(["qconf", "-sq", first.queue]).stdout
        limits = [*first.limits, *re.findall(r"^[hs]_rt +(\S+)", queue, re.MULTILINE)]
        if limit := min(filter(None, map(clock_seconds, limits)), default=None):
            target.set_limit(limit, time.time() - datetime.fromisoformat(first.start).timestamp())
    return target
