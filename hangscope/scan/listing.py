"""Which jobs a scan may look at."""

import os
import pwd

from hangscope.errors import HangscopeError
from hangscope.sources.live.schedulers.base import JobLister, ListedJob, Scheduler


def jobs_to_scan(scheduler: Scheduler, user: str | None, partition: str | None) -> list[ListedJob]:
    """Return the running jobs that are asked for. Only root gets any but its own."""
    own, is_root = pwd.getpwuid(os.geteuid()).pw_name, os.geteuid() == 0
    if user is not None:
        user = _account_name(user)
    if not is_root and user not in (None, own):
        raise HangscopeError(
            f"Only root can look into the jobs of {user}.",
            f"Leave --user out to scan your own, or ask {user} or your support staff.",
        )
    if isinstance(scheduler, JobLister):
        return scheduler.list_jobs(user if is_root else own, partition)
    if partition is not None or user not in (None, own):
        raise HangscopeError(
            f"With {scheduler.name}, scan can list only your own jobs.",
            "Leave --user and --partition out.",
        )
    return [ListedJob(job_id, own, name) for job_id, name in scheduler.running_jobs().items()]


def _account_name(user: str) -> str:
    try:
        return (pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)).pw_name
    except (KeyError, ValueError, OverflowError):
        raise HangscopeError(
            f"There is no user {user!r} on this machine.", "Give --user one login name."
        ) from None
