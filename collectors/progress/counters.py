"""The kernel's running totals for a thread or a process. Reading them stops nothing."""

import os
import re
from typing import NamedTuple

from hangscope.model.proctext import parse_fields, parse_stat

from ..target import procfs

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Counters(NamedTuple):
    state: str
    cpu_seconds: float
    system_share: float
    sleeps: int
    switches: int
    has_switches: bool = True  # gVisor counts none, so a thread can wake unnoticed


def wait_channel(pid: int, tid: int) -> str | None:
    return procfs.read(f"/proc/{pid}/task/{tid}/wchan").lstrip("0") or None


def io_totals(pid: int, tid: int) -> tuple[int, int]:
    """Returns the bytes that a thread has read and written, and its number of such calls."""
    fields = parse_fields(procfs.read(f"/proc/{pid}/task/{tid}/io"))
    totals = [int(fields.get(name, 0)) for name in ("rchar", "wchar", "syscr", "syscw")]
    return totals[0] + totals[1], totals[2] + totals[3]


def counters(pid: int, tid: int) -> Counters | None:
    """None for a thread that is gone."""
    task = f"/proc/{pid}/task/{tid}"
    switches = re.findall(r"ctxt_switches:\s+(\d+)", procfs.read(f"{task}/status"))
    stat = parse_stat(procfs.read(f"{task}/stat"))  # last, so that it shows an end in between
    if not stat:
        return None
    seconds = (stat.user_ticks + stat.system_ticks) / TICKS_PER_SECOND
    # On a crowded node a rank's share of the window can be less than a tick.
    if nanoseconds := procfs.read(f"{task}/schedstat").partition(" ")[0].lstrip("0"):
        seconds = int(nanoseconds) / 1e9
    has_switches = len(switches) == 2
    sleeps, preemptions = map(int, switches) if has_switches else (0, 0)
    share = stat.system_ticks / max(1, stat.user_ticks + stat.system_ticks)
    return Counters(stat.state, seconds, share, sleeps, sleeps + preemptions, has_switches)
