"""What keeps a rank from its CPU: its own threads, other processes, a cgroup's limit, or paging."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from hangscope.model.capture import Interval, Neighbour, Process, Profile, Throttling
from hangscope.model.proctext import parse_fields
from hangscope.model.verbose import Attempt

from ..progress.counters import TICKS_PER_SECOND
from ..target import procfs

BUSY_SHARE = 0.3  # of the window, in which a thread wanted a CPU
LIKE_THE_BUSIEST = 0.4  # a helper thread uses less CPU time than this share of the busiest one's
QUEUED_SHARE = 0.2  # of the window; with less, nobody has taken a rank's CPU
MIN_NEIGHBOUR_PERCENT, MAX_NEIGHBOURS = 2, 4
# The places of fields in /proc/PID/stat, counted from the state.
_SESSION, _FLAGS, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS = 3, 6, 9, 11, 12
_STACK_START, _CPU = 25, 36
_KERNEL_THREAD = 0x200000


class Schedule(NamedTuple):
    """A thread's running totals, in seconds."""

    cpu: float = 0.0
    queued: float = 0.0

    def since(self, earlier: "Schedule") -> "Schedule":
        return Schedule(max(0, self.cpu - earlier.cpu), max(0, self.queued - earlier.queued))


class _Usage(NamedTuple):
    """A process's running totals."""

    name: str
    session: int
    major_faults: int
    user_ticks: int
    system_ticks: int
    last_cpu: int

    @property
    def cpu_seconds(self) -> float:
        return (self.user_ticks + self.system_ticks) / TICKS_PER_SECOND


class _Quota(NamedTuple):
    cpus: float
    periods: int
    throttled: int


def schedule_of(pid: int, tid: int) -> Schedule:
    words = procfs.read(f"/proc/{pid}/task/{tid}/schedstat").split()
    return Schedule(*(int(word) / 1e9 for word in words[:2]))


def stack_start_of(pid: int) -> int:
    """Returns the address above a main thread's frames, where its arguments begin."""
    fields = procfs.read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return int(fields[_STACK_START]) if len(fields) > _STACK_START else 0


class Totals:
    """The kernel's counters for the ranks, their cgroups and all other processes, at one time."""

    def __init__(self, ranks: Sequence[Process]) -> None:
        self.time = time.monotonic()
        self.threads = {
            rank.pid: {thread.tid: schedule_of(rank.pid, thread.tid) for thread in rank.threads}
            for rank in ranks
        }
        self.quotas = dict(_quotas_above(ranks[0].pid))
        usages = {pid: _usage_of(pid) for pid in procfs.numbered_entries("/proc")}
        self.processes = {pid: usage for pid, usage in usages.items() if usage}


class Contention:
    """What happened between two Totals. `job` has the pids of all the job's processes."""

    def __init__(self, before: Totals, after: Totals, job: set[int]) -> None:
        self._before, self._after, self._job = before, after, job
        self._seconds = after.time - before.time

    def profile_of(self, pid: int) -> Profile:
        """Returns the fields of a rank's profile that need no samples."""
        threads = self._schedules(pid).values()
        queued = sum(thread.queued for thread in threads)
        first, last = self._before.processes.get(pid), self._after.processes.get(pid)
        swapped = parse_fields(procfs.read(f"/proc/{pid}/status")).get("VmSwap", "0")
        return Profile(
            cpu_percent=self._percent(sum(thread.cpu for thread in threads)),
            queued_percent=self._percent(queued),
            major_faults=last.major_faults - first.major_faults if first and last else 0,
            swapped_bytes=1024 * int(swapped.split()[0]),
            neighbours=self._neighbours(pid) if queued > QUEUED_SHARE * self._seconds else (),
        )

    def busy_threads(self, pid: int, halves: Sequence[Interval]) -> int:
        """Returns how many threads wanted a CPU for work. `halves` are the main thread's."""
        threads = self._schedules(pid)
        work = {tid: thread.cpu for tid, thread in threads.items()}
        if halves and pid in work:  # it may have spun in its waits, which no helper can match
            work[pid] = min(work[pid], sum(half.own for half in halves) / 1000)
        least_cpu, least_wanted = LIKE_THE_BUSIEST * max(work.values()), BUSY_SHARE * self._seconds
        return sum(t.cpu >= least_cpu and sum(t) >= least_wanted for t in threads.values())

    def kernel_share(self, pid: int) -> float:
        """Returns the share of a process's CPU time that it spent in the kernel."""
        first, last = self._before.processes.get(pid), self._after.processes.get(pid)
        if not first or not last:
            return 0
        system = last.system_ticks - first.system_ticks
        return system / max(1, system + last.user_ticks - first.user_ticks)

    def throttling(self) -> Throttling | None:
        found = []
        for folder, now in self._after.quotas.items():
            earlier = self._before.quotas.get(folder, now)
            if throttled := now.throttled - earlier.throttled:
                periods = max(throttled, now.periods - earlier.periods)
                found.append(Throttling(round(now.cpus, 2), 100 * throttled // periods))
        return max(found, key=lambda throttling: throttling.percent, default=None)

    def _schedules(self, pid: int) -> dict[int, Schedule]:
        before = self._before.threads[pid]
        return {tid: now.since(before[tid]) for tid, now in self._after.threads[pid].items()}

    def _neighbours(self, pid: int) -> tuple[Neighbour, ...]:
        cpus, found = _affinity_of(pid), []
        for other, percent in self._outsiders.items():
            usage, theirs = self._after.processes[other], _affinity_of(other)
            if theirs and (theirs <= cpus or usage.last_cpu in cpus):
                named = (usage.name, other) if _is_our_users(other) else ()
                found.append(Neighbour(percent, len(theirs) <= len(cpus), *named))
        found.sort(key=lambda neighbour: (not neighbour.is_bound, -neighbour.cpu_percent))
        return tuple(found[:MAX_NEIGHBOURS])

    @cached_property
    def _outsiders(self) -> dict[int, int]:
        """The busy processes that belong neither to the job nor to hangscope, with their use of a
        CPU in percent."""
        used = {
            pid: self._percent(now.cpu_seconds - self._before.processes.get(pid, now).cpu_seconds)
            for pid, now in self._after.processes.items()
            if pid not in self._job and now.session != os.getsid(0) and now.name != "hangscope"
        }
        return {pid: percent for pid, percent in used.items() if percent >= MIN_NEIGHBOUR_PERCENT}

    def _percent(self, seconds: float) -> int:
        return round(100 * seconds / self._seconds)


def _usage_of(pid: int) -> _Usage | None:
    name, _, rest = procfs.read(f"/proc/{pid}/stat").partition("(")[2].rpartition(")")
    fields = rest.split()
    if len(fields) <= _CPU or int(fields[_FLAGS]) & _KERNEL_THREAD:
        return None
    places = _SESSION, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS, _CPU
    return _Usage(name, *(int(fields[place]) for place in places))


def _affinity_of(pid: int) -> set[int]:
    with Attempt(f"read the affinity of pid {pid}", OSError):
        return os.sched_getaffinity(pid)
    return set()


def _is_our_users(pid: int) -> bool:
    uids = parse_fields(procfs.read(f"/proc/{pid}/status")).get("Uid", "").split()
    return uids[:1] == [str(os.getuid())]


def _quotas_above(pid: int) -> Iterator[tuple[str, _Quota]]:
    """Yields the folder and the counters of each cgroup above a process that limits CPU time."""
    for line in procfs.read(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        root = "/sys/fs/cgroup/cpu" if controllers else "/sys/fs/cgroup"
        names = ("cfs_quota_us", "cfs_period_us") if controllers else ("max",)
        steps = path.strip("/").split("/")
        # In a container the root itself is the cgroup with the limit.
        for folder in ("/".join([root, *steps[:depth]]) for depth in range(len(steps) + 1)):
            limit = " ".join(procfs.read(f"{folder}/cpu.{name}") for name in names).split()
            if len(limit) == 2 and all(map(str.isdecimal, limit)):
                counts = dict(re.findall(r"nr_(\w+) (\d+)", procfs.read(f"{folder}/cpu.stat")))
                periods, throttled = (int(counts.get(n, 0)) for n in ("periods", "throttled"))
                yield folder, _Quota(int(limit[0]) / int(limit[1]), periods, throttled)
