"""Running in the job's own container, as `kubectl exec` makes a collector do."""

import contextlib
import ctypes
import os
from functools import cache

from msgspec.structs import replace

from hangscope.model.capture import Gap
from hangscope.model.proctext import parse_fields
from hangscope.model.roles import WRAPPERS
from hangscope.model.wire import DENIED_IN_POD, OWN_PROCESS, PTRACE_DENIED

from .target import procfs

PR_SET_CHILD_SUBREAPER = 36
CAP_SYS_PTRACE = 19

is_entered = False


def reap_descendants() -> None:
    """Return in a child, while this process waits for it and for all that it leaves behind.

    Orphans would otherwise become children of pid 1, which is often a rank."""
    global is_entered
    is_entered = True
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if os.fork():
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)


def become_its_user() -> int:
    """Return the uid of the job, which an entry point may have changed from root to another.

    Root may then trace it only with a capability that containers seldom have."""
    if os.geteuid():
        return os.geteuid()
    pids = [pid for pid in procfs.numbered_entries("/proc") if _is_the_jobs(pid)]
    largest = max(map(_status, pids), key=_weight, default={})
    uid = int(largest.get("Uid", "0").split()[0])
    if uid and not int(_status(os.getpid())["CapEff"], 16) >> CAP_SYS_PTRACE & 1:
        with contextlib.suppress(PermissionError):  # the gap about tracing then names the remedy
            os.setgid(int(largest["Gid"].split()[0]))
            os.setgroups([int(group) for group in largest.get("Groups", "").split()])
            os.setuid(uid)
    return uid


def is_in_our_container(pid: int) -> bool:
    """A process that has ended has no mounts, and is taken for one of ours."""
    return _first_mount(pid) in (_own_first_mount(), "")


def with_remedy_for_pods(gap: Gap) -> Gap:
    return replace(gap, remedy=DENIED_IN_POD) if PTRACE_DENIED in gap.what else gap


def _is_the_jobs(pid: int) -> bool:
    return is_in_our_container(pid) and OWN_PROCESS not in procfs.read(f"/proc/{pid}/environ")


def _weight(status: dict[str, str]) -> tuple[bool, int]:
    """The job is the largest program that is no script."""
    return not WRAPPERS.fullmatch(status.get("Name", "")), int(status.get("VmRSS", "0").split()[0])


def _status(pid: int) -> dict[str, str]:
    return parse_fields(procfs.read(f"/proc/{pid}/status"))


@cache
def _own_first_mount() -> str:
    return _first_mount(os.getpid())


def _first_mount(pid: int) -> str:
    """Each namespace numbers its mounts apart. Unlike its own number, anyone may read those."""
    return procfs.read(f"/proc/{pid}/mountinfo").partition(" ")[0]
