"""What /proc says of a process and its threads."""

import contextlib
import os
import re
import time
from typing import NamedTuple

from hangscope.model.capture import Process, Thread
from hangscope.model.proctext import parse_fields, parse_stat
from hangscope.model.selection import Candidate

from ..target import procfs

MAX_THREADS = 2048
MAX_COMMAND_WORDS = 200
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
LIMITS = {
    "open files": "nofile",
    "locked memory": "memlock",
    "stack size": "stack",
    "processes": "nproc",
    "address space": "as",
    "core file size": "core",
}


class Counters(NamedTuple):
    state: str
    cpu_seconds: float
    system_share: float
    sleeps: int
    switches: int


def describe(candidate: Candidate) -> Process:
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


def wait_channel(pid: int, tid: int) -> str | None:
    return procfs.read(f"/proc/{pid}/task/{tid}/wchan").lstrip("0") or None


def counters(pid: int, tid: int) -> Counters | None:
    """None for a thread that is gone."""
    task = f"/proc/{pid}/task/{tid}"
    stat = parse_stat(procfs.read(f"{task}/stat"))
    switches = re.findall(r"ctxt_switches:\s+(\d+)", procfs.read(f"{task}/status"))
    if not stat or len(switches) != 2:
        return None
    seconds = (stat.user_ticks + stat.system_ticks) / TICKS_PER_SECOND
    # On a crowded node a rank's share of the window can be less than a tick.
    if nanoseconds := procfs.read(f"{task}/schedstat").partition(" ")[0].lstrip("0"):
        seconds = int(nanoseconds) / 1e9
    sleeps, preemptions = map(int, switches)
    share = stat.system_ticks / max(1, stat.user_ticks + stat.system_ticks)
    return Counters(stat.state, seconds, share, sleeps, sleeps + preemptions)


def io_bytes(pid: int) -> int:
    fields = parse_fields(procfs.read(f"/proc/{pid}/io"))
    return int(fields.get("rchar", 0)) + int(fields.get("wchar", 0))


def limits(pid: int) -> dict[str, int]:
    """The soft limits that are not unlimited."""
    found = {}
    for line in procfs.read(f"/proc/{pid}/limits").splitlines():
        with contextlib.suppress(KeyError, ValueError):
            found[LIMITS[line[4:26].strip()]] = int(line[26:47])
    return found
