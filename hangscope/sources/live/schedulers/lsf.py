"""IBM Spectrum LSF 10, through `bjobs -o -json`."""

import os
import re
import shutil

import msgspec

from hangscope.errors import HangscopeError
from hangscope.model.capture import Job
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

_FIELDS = (
    "jobid jobindex job_name user stat proj_name exec_host exec_cwd output_file error_file "
    "run_time runtimelimit"
)
_PHASES: dict[str, Phase] = dict.fromkeys(("RUN", "USUSP", "SSUSP", "UNKWN"), "running")
_PHASES |= dict.fromkeys(("DONE", "EXIT", "ZOMBI"), "finished")


class Listing(msgspec.Struct, rename="upper"):
    records: list[dict[str, str]] = []


class Lsf:
    name = "LSF"

    def is_available(self) -> bool:
        return shutil.which("bjobs") is not None

    def enclosing_job(self) -> str | None:
        job = os.getenv("LSB_JOBID")
        return job and _full_id(job, os.getenv("LSB_JOBINDEX", ""))

    def running_jobs(self) -> dict[str, str]:
        return {_id_of(record): record.get("JOB_NAME", "") for record in _bjobs("-r")}

    def find(self, job_id: str) -> Target:
        check_id(job_id, r"[1-9]\d*(\[\d+\])?", self.name, "4711 or '4711[3]'")
        return target_from(job_id, _bjobs(job_id))

    def cancel(self, job_id: str) -> None:
        answer(["bkill", job_id])


def parse_records(text: str) -> list[dict[str, str]]:
    """Parse the JSON of bjobs, in which an unknown job has a record with only an error."""
    records = msgspec.json.decode(text, type=Listing).records
    return [record for record in records if "STAT" in record and "JOBID" in record]


def target_from(job_id: str, records: list[dict[str, str]]) -> Target:
    if not records:
        raise unknown_job(Lsf.name, job_id, "bjobs")
    if len(records) > 1:
        raise HangscopeError(
            f"Job {job_id} is an array.", f"Name one element, as in '{_id_of(records[0])}'."
        )
    (record,) = records
    number, index, state = record["JOBID"], record.get("JOBINDEX") or "0", record["STAT"]
    files = filter(None, (record.get("OUTPUT_FILE"), record.get("ERROR_FILE")))
    names = (file.replace("%J", number).replace("%I", index) for file in files)
    job = Job(
        _id_of(record),
        record.get("JOB_NAME", ""),
        Lsf.name,
        record.get("USER", ""),
        record.get("PROJ_NAME", ""),
        state,
        checked_hosts(part.rpartition("*")[2] for part in record.get("EXEC_HOST", "").split(":")),
        outputs=[os.path.join(record.get("EXEC_CWD", ""), name) for name in names],
    )
    variables = {"LSB_JOBID": [number]} | ({"LSB_JOBINDEX": [index]} if index != "0" else {})
    target = Target(job, uid_of(job.user), Selector(variables), _PHASES.get(state, "pending"))
    job.interruption = "suspended" if state in ("USUSP", "SSUSP") else None
    limit = _seconds(record.get("RUNTIMELIMIT", ""), unit=60)
    if target.phase == "running" and limit:
        target.set_limit(limit, _seconds(record.get("RUN_TIME", ""), unit=1))
    return target


def _bjobs(which: str) -> list[dict[str, str]]:
    # Without -X, hosts of a condensed group show under the group's name.
    done = ask(["bjobs", "-X", "-o", _FIELDS, "-json", which])
    try:
        return parse_records(done.stdout)
    except msgspec.DecodeError:
        raise unanswered("bjobs", done.stderr or done.stdout) from None


def _id_of(record: dict[str, str]) -> str:
    return _full_id(record["JOBID"], record.get("JOBINDEX", ""))


def _full_id(job: str, index: str) -> str:
    return job if index in ("", "0") else f"{job}[{index}]"


def _seconds(text: str, unit: int) -> float:
    """Parse a time such as `90.0/host`, `75 second(s)` or, at some sites, `01:30:00`."""
    if ":" in text:
        return clock_seconds(text.partition("/")[0]) or 0
    number = re.match(r"[0-9]{1,9}(\.[0-9]+)?", text)
    return float(number[0]) * unit if number else 0
