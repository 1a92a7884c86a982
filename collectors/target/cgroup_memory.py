"""The memory limits of a process's cgroups."""

import os
import re
from typing import NamedTuple

from . import procfs

# The root of each version's hierarchy, and the names of its files for limit, usage and OOM kills.
_VERSIONS = {
    "": ("/sys/fs/cgroup", "max", "current", "events"),
    "memory": ("/sys/fs/cgroup/memory", "limit_in_bytes", "usage_in_bytes", "oom_control"),
}


class LimitedCgroup(NamedTuple):
    folder: str
    limit: int
    usage_file: str
    events_file: str

    def used(self) -> int:
        """Return the bytes in use, without cached files, which can make way."""
        stat = dict(re.findall(r"(\w+) (\d+)", procfs.read(f"{self.folder}/memory.stat")))
        kinds = ("active_file", "inactive_file")
        cached = (stat.get(f"total_{kind}") or stat.get(kind, 0) for kind in kinds)
        return _number(self.usage_file) - sum(map(int, cached))

    def has_room(self, size: int) -> bool:
        # The kernel takes much longer to give the statistics than the usage.
        return _number(self.usage_file) + size <= self.limit or self.used() + size <= self.limit

    def oom_kills(self) -> int | None:
        kills = re.search(r"oom_kill (\d+)", procfs.read(self.events_file))
        return int(kills[1]) if kills else None


def limited_cgroups(pid: int) -> list[LimitedCgroup]:
    """Return the cgroups with a limit below the node's memory, the nearest first."""
    found, total = [], os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for line in procfs.read(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _VERSIONS:
            continue
        root, *names = _VERSIONS[controllers]
        parts = path.rstrip("/").split("/")
        # A container sees its own cgroup as the root, so the walk includes that.
        for depth in range(len(parts), 0, -1):
            folder = root + "/".join(parts[:depth])
            limit, usage, events = (f"{folder}/memory.{name}" for name in names)
            if 0 < _number(limit) < total:
                found.append(LimitedCgroup(folder, _number(limit), usage, events))
    return found


def _number(path: str) -> int:
    text = procfs.read(path).strip()
    return int(text) if text.isdigit() else 0
