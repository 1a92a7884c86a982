"""PBS Professional and OpenPBS, through `qstat -f`. Its JSON form is often not valid JSON."""

import getpass
import os
import re
import shutil
import time

from hangscope.errors import HangscopeError
from hangscope.model.capture import Interruption, Job
from hangscope.model.wire import Selector
from hangscope.sources.live.schedulers.base import (
    Phase,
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

_PHASES: dict[str, Phase] = dict.fromkeys("RESU", "running")
_PHASES |= dict.fromkeys("FXMC", "finished")
_INTERRUPTIONS: dict[str, Interruption] = {"E": "completing", "S": "suspended", "U": "suspended"}


class Pbs:
    name = "PBS"

    def is_available(self) -> bool:
        return all(map(shutil.which, ("qstat", "pbsnodes")))

    def enclosing_job(self) -> str | None:
        return os.getenv("PBS_JOBID")

    def running_jobs(self) -> dict[str, str]:
        ids = answer(["qselect", "-s", "R", "-u", getpass.getuser()]).split()
        jobs = parse_jobs(answer(["qstat", "-f", *ids])) if ids else {}
        return {job_id: fields.get("Job_Name", "") for job_id, fields in jobs.items()}

    def find(self, job_id: str) -> Target:
        check_id(job_id, r"\d+(\[\d*\])?([.@][\w.@-]+)?", self.name, "4711 or '4711[3]'")
        done = ask(["qstat", "-f", job_id])
        if "Job has finished" in done.stderr:
            done = ask(["qstat", "-x", "-f", job_id])
        if jobs := parse_jobs(done.stdout):
            return target_from(*next(iter(jobs.items())))
        if "Unknown Job Id" in done.stderr:
            raise unknown_job(self.name, job_id, "qstat")
        raise unanswered("qstat", done.stderr)

    def cancel(self, job_id: str) -> None:
        answer(["qdel", job_id])


def parse_jobs(text: str) -> dict[str, dict[str, str]]:
    """Parse the output of `qstat -f`, in which a line that starts with a tab continues a value."""
    _, *parts = re.split(r"^Job Id: (\S+)$", text.replace("\n\t", ""), flags=re.MULTILINE)
    return {
        job_id: dict(re.findall(r"^ +([\w.]+) = (.*)$", body, re.MULTILINE))
        for job_id, body in zip(parts[::2], parts[1::2], strict=True)
    }


def target_from(job_id: str, fields: dict[str, str]) -> Target:
    if "[]" in job_id:
        raise HangscopeError(
            f"Job {job_id} is an array.", f"Name one element, as in '{job_id.split('[')[0]}[1]'."
        )
    user, state = fields.get("Job_Owner", "").partition("@")[0], fields.get("job_state", "")
    phase = _PHASES.get(state, "pending")
    chunks = fields.get("exec_host", "").split("+")
    paths = (fields.get(key, "").partition(":")[2] for key in ("Output_Path", "Error_Path"))
    job = Job(
        job_id,
        fields.get("Job_Name", ""),
        Pbs.name,
        user,
        fields.get("Account_Name", ""),
        state,
        checked_hosts(chunk.partition("/")[0] for chunk in chunks),
        outputs=list(dict.fromkeys(filter(None, paths))),
    )
    target = Target(job, uid_of(user), Selector({"PBS_JOBID": [job_id]}), phase)
    job.interruption = _INTERRUPTIONS.get(state)
    limit = clock_seconds(fields.get("Resource_List.walltime", ""))
    if phase == "running" and limit:
        target.set_limit(limit, _elapsed(fields))
    return target


def _elapsed(fields: dict[str, str]) -> float:
    try:
        return time.time() - time.mktime(time.strptime(fields.get("stime", "")))
    except ValueError:
        # This one lags by up to the two minutes between a node's reports.
        return clock_seconds(fields.get("resources_used.walltime", "")) or 0
