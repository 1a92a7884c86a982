"""What to capture, from what the user named."""

import getpass
import os

import psutil

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, this_host, unfold_hosts
from hangscope.model.capture import Job
from hangscope.model.verbose import Attempt
from hangscope.model.wire import CONTAINER_USER, Selector
from hangscope.sources.live.launchers import follow_launchers, step_under
from hangscope.sources.live.schedulers.base import Scheduler, Target
from hangscope.sources.live.schedulers.registry import choose_scheduler
from hangscope.sources.live.schedulers.slurm import Slurm

MAX_LISTED_JOBS = 20
MAX_PID = 1 << 22


def find_target(
    job_id: str | None,
    pid: int | None,
    hosts: str | None,
    namespace: str | None = None,
    context: str | None = None,
    selector: str | None = None,
) -> Target:
    if (pid is not None or hosts) and (namespace or context or selector):
        raise HangscopeError(
            "--namespace, --context and --selector go with neither --pid nor --hosts.",
            "Name the job as KIND/NAME, or its pods with --selector.",
        )
    if pid is not None and (job_id or hosts):
        raise HangscopeError("--pid goes with neither a job id nor --hosts.", "Give only one.")
    if job_id and hosts:
        raise HangscopeError("A job id and --hosts both name the nodes.", "Give only one.")
    if pid is not None:
        return target_of_pid(pid)
    if hosts is not None:
        names = unfold_hosts(hosts)
        job = Job(fold_hosts(names), user=getpass.getuser(), hosts=names)
        return Target(job, os.getuid(), Selector(any_parallel_job=True))
    scheduler = choose_scheduler(job_id, namespace, context, selector)
    job_id = job_id if job_id is not None else selector or _only_running_job(scheduler)
    return target_of_job(job_id, scheduler)


def target_of_job(job_id: str, scheduler: Scheduler | None = None) -> Target:
    """Return a scheduler's job, whether it is pending, running or finished."""
    target = (scheduler or choose_scheduler(job_id)).find(job_id.strip())
    if target.uid != CONTAINER_USER:
        _check_owner(f"Job {job_id}", target.uid, target.job.user)
    return target


def target_of_pid(pid: int) -> Target:
    try:
        process = psutil.Process(pid)
        uid, user, name = process.uids().real, process.username(), process.name()
    except (psutil.Error, ValueError, OverflowError):
        raise _unreadable_process(pid) from None
    _check_owner(f"Process {pid}", uid, user)
    job = Job(str(pid), name, user=user, hosts=[this_host()])
    target = step_under(process) or Target(job, uid, Selector())
    if not target.job.scheduler and (suspended := _suspended_job_of(process)):
        job.scheduler, job.state = suspended.scheduler, suspended.state
        job.interruption = suspended.interruption
    return follow_launchers(process, target)


def _unreadable_process(pid: int) -> HangscopeError:
    if 0 < pid < MAX_PID and not os.path.exists(f"/proc/{pid}/stat") and _exists(pid):
        return HangscopeError(
            f"Process {pid} exists, but /proc hides it from you, as its option hidepid does.",
            "It is another user's, or a setuid or setcap program. Ask root to run this command.",
        )
    return HangscopeError(
        f"There is no process {pid} on {this_host()}.",
        "Give the pid of the job's launcher; `pgrep -a 'mpirun|mpiexec|torchrun'` shows them.",
    )


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _suspended_job_of(process: psutil.Process) -> Job | None:
    """Return the Slurm job of a stopped process, if Slurm is what has stopped it."""
    with Attempt("ask whether Slurm has suspended the process", psutil.Error, HangscopeError):
        job_id = process.environ().get("SLURM_JOB_ID")
        if job_id and process.status() == psutil.STATUS_STOPPED:
            job = Slurm().find(job_id).job
            return job if job.interruption else None
    return None


def _check_owner(what: str, uid: int, user: str) -> None:
    if os.geteuid() not in (0, uid):
        raise HangscopeError(
            f"{what} belongs to {user}, and only its owner or root can look into it.",
            f"Ask {user} or your support staff to run this command.",
        )


def _only_running_job(scheduler: Scheduler) -> str:
    jobs = scheduler.running_jobs()
    if len(jobs) == 1:
        return next(iter(jobs))
    if not jobs:
        raise HangscopeError(
            f"You have no running {scheduler.name} job.",
            "Name a job id, or a job outside the scheduler with --pid PID or --hosts NODES.",
        )
    listed = list(jobs.items())[:MAX_LISTED_JOBS]
    lines = "".join(f"\n  hangscope attach {job_id}   # {about}" for job_id, about in listed)
    raise HangscopeError(f"You have {len(jobs)} running jobs.", f"Choose one:{lines}")
