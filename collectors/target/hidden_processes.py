"""Finding a job's processes that /proc does not show.

Mounted with hidepid, /proc hides even a user's own processes once they forbid tracing, as setuid
and setcap programs do. Such a rank must not be taken for one that has ended.
"""

import os
from collections.abc import Sequence

from hangscope.model.roles import rank_variable
from hangscope.model.selection import Candidate

from . import procfs

NEARBY_PIDS = 4096  # a launcher starts its ranks one after the other


def hidden_relatives(processes: Sequence[Candidate]) -> list[int]:
    """Return the pids of hidden children of `processes`, and of hidden siblings of their ranks."""
    if "hidepid=" not in procfs.read("/proc/self/mounts"):
        return []
    pids = {child for process in processes for child in _children(process.pid)}
    # The children of a hidden parent, such as slurmstepd, are known by the session they share.
    ranks = [
        process.pid
        for process in processes
        if rank_variable(process.environment) and not _is_shown(process.stat.parent)
    ]
    sessions = {_session_of_own(pid) for pid in ranks} - {None}
    nearby = {rank + step for rank in ranks for step in range(-NEARBY_PIDS, NEARBY_PIDS)}
    pids |= {pid for pid in nearby if pid > 0 and _session_of_own(pid) in sessions}
    return sorted(pid for pid in pids if not _is_shown(pid) and _session_of_own(pid) is not None)


def _children(pid: int) -> list[int]:
    tids = procfs.numbered_entries(f"/proc/{pid}/task")
    lists = (procfs.read(f"/proc/{pid}/task/{tid}/children") for tid in tids)
    return [int(child) for text in lists for child in text.split()]


def _is_shown(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/stat")


def _session_of_own(pid: int) -> int | None:
    """Return the session of a process, or None if it has ended or is another user's."""
    try:
        os.kill(pid, 0)  # sends nothing
        return os.getsid(pid)
    except OSError:
        return None
