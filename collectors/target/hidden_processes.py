"""Finding a job's processes that /proc does not show.

Mounted with hidepid, /proc hides even a user's own processes once they forbid tracing, as setuid
and setcap programs do. Such a rank must not be taken for one that has ended.
"""

import os
import re
import subprocess
from collections.abc import Sequence

from hangscope.model.selection import Candidate
from hangscope.model.verbose import Attempt
from hangscope.model.wire import Selector

from . import procfs

SLURM_SECONDS = 3


def hidden_processes(found: Sequence[Candidate], selector: Selector) -> list[int]:
    """Return the pids of the hidden children of `found`, and of the job's hidden Slurm tasks."""
    if "hidepid=" not in procfs.read("/proc/self/mounts"):
        return []
    pids = {child for process in found for child in procfs.children(process.pid)}
    for job in selector.environment.get("SLURM_JOB_ID", ()):
        pids.update(_slurm_tasks(job if selector.step is None else f"{job}.{selector.step}"))
    return sorted(pid for pid in pids if not os.path.exists(f"/proc/{pid}/stat") and _is_ours(pid))


def _slurm_tasks(job: str) -> list[int]:
    """Ask Slurm for a job's tasks on this node, whose parent, slurmstepd, is hidden too."""
    with Attempt("ask Slurm for the job's pids", OSError, subprocess.SubprocessError):
        listed = subprocess.run(
            ["scontrol", "listpids", job],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SLURM_SECONDS,
        )
        # The columns are the pid, the job, the step and the task. Only tasks have all as numbers.
        return [int(pid) for pid in re.findall(r"(?m)^(\d+)(?: +\d+){3}\b", listed.stdout)]
    return []


def _is_ours(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # sends nothing
    except OSError:
        return False
    return True
