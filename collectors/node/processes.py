"""What /proc says of a process and its threads."""

import time

from hangscope.model.capture import Process, Thread
from hangscope.model.proctext import parse_stat
from hangscope.model.selection import Candidate

from ..progress.counters import TICKS_PER_SECOND, wait_channel
from ..target import procfs

MAX_THREADS = 2048
MAX_COMMAND_WORDS = 200
LIMITS = {
    "open files": "nofile",
    "locked memory": "memlock",
    "stack size": "stack",
    "processes": "nproc",
    "address space": "as",
    "core file size": "core",
}


def describe(candidate: Candidate) -> Process:
    """A process and its threads, the main thread first, before any is sampled."""
    pid, stat, status = candidate.pid, candidate.stat, candidate.status
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    tracer = status.get("TracerPid", "0")
    tids = procfs.numbered_entries(f"/proc/{pid}/task")
    tids.sort(key=lambda tid: tid != pid)
    return Process(
        pid,
        stat.parent,
        stat.name,
        command=tuple(word[:1000] for word in candidate.command[:MAX_COMMAND_WORDS]),
        executable=procfs.link(f"/proc/{pid}/exe"),
        state=stat.state,
        age_seconds=int(uptime - stat.start_ticks / TICKS_PER_SECOND),
        tracer=None if tracer == "0" else procfs.read(f"/proc/{tracer}/comm").strip() or "?",
        dumping_core=status.get("CoreDumping") == "1",
        affinity=status.get("Cpus_allowed_list"),
        threads=[_thread(pid, tid) for tid in tids[:MAX_THREADS]],
    )


def _thread(pid: int, tid: int) -> Thread:
    thread = Thread(tid)
    if stat := parse_stat(procfs.read(f"/proc/{pid}/task/{tid}/stat")):
        thread.name, thread.state = stat.name, stat.state
    thread.wchan = wait_channel(pid, tid)
    return thread


def exit_status(pid: int) -> int | None:
    """Returns how a process ended that its parent has not yet reaped."""
    stat = parse_stat(procfs.read(f"/proc/{pid}/stat"))
    return stat.exit_status if stat else None


def limits(pid: int) -> dict[str, int]:
    """The soft limits that are not unlimited."""
    found = {}
    for line in procfs.read(f"/proc/{pid}/limits").splitlines():
        name, soft = line[4:26].strip(), line[26:47].strip()  # after "Max "
        if name in LIMITS and soft.isdigit():
            found[LIMITS[name]] = int(soft)
    return found
