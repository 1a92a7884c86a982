"""Slurm, through `squeue -o`, whose output is the same in every version."""

import os
import re
import shutil
from typing import NamedTuple

from hangscope.errors import HangscopeError
from hangscope.hosts import this_host, unfold_hosts
from hangscope.model.capture import Interruption, Job
from hangscope.model.verbose import Attempt
from hangscope.model.wire import Selector
from hangscope.sources.live.schedulers.base import (
    ListedJob,
    Phase,
    Target,
    UnknownJobError,
    answer,
    ask,
    unanswered,
    unknown_job,
)

_JOB_ID = re.compile(r"(?P<job>(?P<leader>\d+)(_\d+|\+\d+)?)(\.(?P<step>\d+|batch))?", re.ASCII)
_FORMAT = "%i|%A|%T|%U|%u|%a|%N|%S|%e|%h|%j"
_SCRIPT_START_BYTES = 16 << 10
_INTERRUPTIONS: dict[str, Interruption] = {
    "SUSPENDED": "suspended",
    "STOPPED": "suspended",
    "COMPLETING": "completing",
    "STAGE_OUT": "completing",
}
_RUNNING = {"RUNNING", "SIGNALING", "RESIZING", *_INTERRUPTIONS}
_FINISHED = {
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED", "RECONFIG_FAIL", "PREEMPTED", "REVOKED"),
    "SPECIAL_EXIT",
}


class Row(NamedTuple):
    id: str  # as users see it: 12, 12_3 or 12+1
    number: str
    state: str
    uid: str
    user: str
    account: str
    nodes: str
    start: str
    end: str
    oversubscribe: str
    name: str


class Slurm:
    name = "Slurm"

    def is_available(self) -> bool:
        squeue = shutil.which("squeue")
        return squeue is not None and not _is_flux_wrapper(squeue)

    def enclosing_job(self) -> str | None:
        return os.getenv("SLURM_JOB_ID")

    def running_jobs(self) -> dict[str, str]:
        rows = _squeue("--states=RUNNING", f"--user={os.getuid()}")
        return {
            row.id.removesuffix("+0"): f"{row.name} on {row.nodes}"
            for row in rows
            if "+" not in row.id or row.id.endswith("+0")
        }

    def list_jobs(self, user: str | None, partition: str | None) -> list[ListedJob]:
        filters = [f"--user={user}"] if user else []
        filters += [f"--partition={partition}"] if partition else []
        return [
            ListedJob(row.id.removesuffix("+0"), row.user, row.name)
            for row in _squeue("--states=RUNNING", *filters)
            if "+" not in row.id or row.id.endswith("+0")
        ]

    def find(self, job_id: str) -> Target:
        match = _JOB_ID.fullmatch(job_id)
        if not match:
            raise HangscopeError(
                f"{job_id!r} is not a Slurm job id.",
                "Give a job (4711), an array element (4711_3) or a step (4711.0).",
            )
        # One MPI world can span all the parts of a heterogeneous job.
        rows = _rows_of(match["leader"] if "+" in job_id else match["job"])
        if not rows:
            return _from_accounting(job_id, match["job"])
        first = rows[0]
        phase = _phase(first.state)
        details = _details(first.number)
        step = match["step"] if match["step"] != "batch" else None
        if step and phase == "running" and first.state not in _INTERRUPTIONS:
            _check_step(first.number, match["job"], step)
        allocations = {
            host: row.number for row in rows[::-1] if row.nodes for host in unfold_hosts(row.nodes)
        }
        hosts = unfold_hosts(",".join(allocations)) if allocations else []
        # The srun of an interactive job stays where it was typed.
        if details.get("BatchFlag") == "0" and details.get("AllocNode") == this_host():
            hosts = list(dict.fromkeys([*hosts, this_host()]))
        outputs = [details[key] for key in ("StdOut", "StdErr") if key in details]
        job = Job(
            job_id,
            first.name,
            self.name,
            first.user,
            first.account.replace("(null)", ""),
            first.state,
            hosts,
            details.get("Command", "").replace("(null)", ""),
            list(dict.fromkeys(_expand(path, first) for path in outputs)),
            exclusive=is_exclusive(first, details),
            interruption=_INTERRUPTIONS.get(first.state),
        )
        if len(rows) == 1 and details.get("NumCPUs", "").isdecimal():
            job.cpus = int(details["NumCPUs"])
        selector = Selector({"SLURM_JOB_ID": [row.number for row in rows]}, step=step)
        selector.may_run_in_logins = details.get("BatchFlag") == "0"
        if "SLUID" in details:
            selector.slurm_sluids = {details["SLUID"]: first.number}
        end = float(first.end) if first.end.isdecimal() and phase == "running" else None
        start = float(first.start) if first.start.isdecimal() and phase == "running" else None
        return Target(job, int(first.uid), selector, phase, end, allocations, start)

    def cancel(self, job_id: str) -> None:
        answer(["scancel", job_id])

    def step_of_srun(self, pid: int, uid: int, session: int, job: str | None) -> str | None:
        """Return the step that an srun on this host runs, in `job` or in one that it has asked
        for."""
        jobs = [job] if job else _jobs_submitted_from(uid, session)
        steps = "".join(ask(["scontrol", "-o", "show", "step", found]).stdout for found in jobs)
        srun = rf"SrunHost:Pid={re.escape(this_host())}(?:\.\S*)?:{pid}\b"
        match = re.search(rf"^StepId=(\S+) .*{srun}", steps, re.MULTILINE)
        return match[1] if match else None


def parse_rows(text: str) -> list[Row]:
    fields = (line.split("|", len(Row._fields) - 1) for line in text.split("\n"))
    rows = (Row(*found) for found in fields if len(found) == len(Row._fields))
    return [row for row in rows if row.number.isdecimal() and row.uid.isdecimal()]


def parse_details(text: str) -> dict[str, str]:
    """Parse `scontrol show job`, where each path has a line of its own and may hold spaces."""
    paths = re.findall(r"^\s+(StdOut|StdErr|Command)=(.*)$", text, re.MULTILINE)
    words = re.findall(r"\b(BatchFlag|AllocNode|Exclusive|SLUID|NumCPUs)(?::Sid)?=([^\s:]+)", text)
    return dict(paths + words)


def is_exclusive(row: Row, details: dict[str, str]) -> bool | None:
    """Return whether a job has its nodes to itself, or None if that is not known.

    From 26.05, OverSubscribe is NO for a job that shares its nodes too."""
    if "Exclusive" in details:
        return details["Exclusive"] in ("NODE", "TOPO")
    if row.oversubscribe != "NO":
        return False
    return True if details else None


def _is_flux_wrapper(program: str) -> bool:
    """Return whether a command is one of the scripts with which Flux sites imitate Slurm."""
    if shutil.which("flux"):
        with Attempt(f"read {program}", OSError), open(program, "rb") as file:
            start = file.read(_SCRIPT_START_BYTES)
            return start.startswith(b"#!") and b"flux" in start.lower()
    return False


def _squeue(*options: str) -> list[Row]:
    # A user's SQUEUE_* defaults would filter the answer.
    command = ["env", *(f"-u{name}" for name in os.environ if name.startswith("SQUEUE_")), "squeue"]
    done = ask([*command, "-h", "--all", "-o", _FORMAT, *options], {"SLURM_TIME_FORMAT": "%s"})
    if done.returncode and "Invalid job id" not in done.stderr:
        raise unanswered("squeue", done.stderr)
    return parse_rows(done.stdout)


def _jobs_submitted_from(uid: int, session: int) -> list[str]:
    listed = answer(["squeue", "-h", "-t", "RUNNING", "-u", str(uid), "-O", "JobID,AllocSID"])
    return re.findall(rf"^(\d+) +{session}\b", listed, re.MULTILINE)


def _rows_of(job: str) -> list[Row]:
    rows = _squeue("--states=all", f"--jobs={job}")
    if any("+" in row.id for row in rows):
        leader = rows[0].id.partition("+")[0]
        return sorted(rows if leader == job else _rows_of(leader), key=lambda row: int(row.number))
    running = [row for row in rows if row.state in _RUNNING]
    # An array shares its number with one of its elements, which sees that as its own job id.
    if os.getenv("SLURM_JOB_ID") == job:
        running = [row for row in running if row.number == job]
    if len(running) > 1:
        raise HangscopeError(
            f"Job {job} is an array with {len(running)} running elements.",
            f"Name one, as in `hangscope attach {min(row.id for row in running)}`.",
        )
    return running or rows[:1]


def _phase(state: str) -> Phase:
    """Return the phase of a state. One that we do not know never counts as the job's end."""
    if state in _FINISHED:
        return "finished"
    return "running" if state in _RUNNING else "pending"


def _details(number: str) -> dict[str, str]:
    try:
        records = ask(["scontrol", "show", "job", number]).stdout.split("\n\n")
    except HangscopeError:
        return {}  # the collectors find the output through the job's own descriptors
    return parse_details(next((r for r in records if r.startswith(f"JobId={number} ")), ""))


def _expand(path: str, row: Row) -> str:
    array, _, index = row.id.partition("_")
    values = {"j": row.number, "J": row.number, "A": array, "a": index, "u": row.user}
    values |= {"x": row.name, "%": "%"}

    def value(match: re.Match[str]) -> str:
        return values[match[2]].zfill(int(match[1] or 0))

    return re.sub(r"%(\d?)([jJAaux%])", value, path)


def _check_step(number: str, job: str, step: str) -> None:
    listed = ask(["squeue", "-h", "--steps", f"--jobs={number}", "-o", "%i"]).stdout
    steps = sorted(set(re.findall(r"\.(\d+)", listed)), key=int)
    if step not in steps:
        running = ", ".join(f"{job}.{found}" for found in steps) or "none"
        raise UnknownJobError(
            f"Job {job} has no running step {step} (running: {running}).",
            f"Name a running step, or the whole job: `hangscope attach {job}`.",
        )


def _from_accounting(job_id: str, job: str) -> Target:
    """Return a job that has ended and that the controller has forgotten, as it does in minutes."""
    columns = "State,UID,User,WorkDir,JobName"
    listed = (
        ask(["sacct", "-nPX", "-j", job, "-o", columns]).stdout if shutil.which("sacct") else ""
    )
    fields = listed.partition("\n")[0].split("|", 4)
    if len(fields) == 5 and fields[1].isdecimal():
        state, uid, user, folder, name = fields
    elif os.path.isfile(f"slurm-{job}.out"):
        state, uid, user, folder, name = "ENDED", str(os.getuid()), "", os.getcwd(), ""
    else:
        raise unknown_job(Slurm.name, job, "squeue --me")
    output = os.path.join(folder, f"slurm-{job}.out")
    found = Job(job_id, name, Slurm.name, user, state=state.partition(" ")[0], outputs=[output])
    return Target(found, int(uid), Selector(), "finished")
