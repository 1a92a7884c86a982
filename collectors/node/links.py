"""Where a path really leads. The name that a process used may cross mounts by symbolic links."""

import os

from msgspec.structs import replace

from hangscope.model.capture import Process

from ..deadline import each_within
from ..target import procfs

SECONDS = 1
MAX_LINKS = 40
_SPARE_LAST_LINK = ("lstat", "unlink", "unlinkat", "mkdir", "mkdirat")


class Walk:
    """One lookup, a name at a time. `path` is the best answer so far, even if a step blocks."""

    def __init__(self, pid: int, path: str, follows_last: bool) -> None:
        self._root, self._follows_last = f"/proc/{pid}/root", follows_last
        self.path = os.path.join(procfs.link(f"/proc/{pid}/cwd") or "", path)

    def run(self) -> None:
        folder, pending, links = "/", self.path.split("/"), 0
        while pending and links < MAX_LINKS and self.path.startswith("/"):
            name = pending.pop(0)
            entry = os.path.normpath(os.path.join(folder, name))
            # What /proc's links say depends on who reads them.
            if entry == "/proc":
                return
            may_follow = name not in ("", ".", "..") and (pending or self._follows_last)
            if may_follow and (target := procfs.link(self._root + entry)):
                folder = "/" if target.startswith("/") else folder
                pending, links = target.split("/") + pending, links + 1
            else:
                folder = entry
            self.path = os.path.join(folder, *filter(None, pending))


def resolve_blocked_paths(processes: list[Process]) -> None:
    """Gives each thread in an uninterruptible wait the path that its lookup has come to."""
    walks: dict[tuple[str | None, str | None, str, bool], Walk] = {}
    blocked = []
    for process in processes:
        for thread in process.threads:
            if thread.state == "D" and (syscall := thread.syscall) and syscall.path:
                follows = syscall.name not in _SPARE_LAST_LINK
                view = [procfs.link(f"/proc/{process.pid}/{name}") for name in ("ns/mnt", "cwd")]
                key = view[0], view[1], syscall.path, follows
                walk = walks.setdefault(key, Walk(process.pid, syscall.path, follows))
                blocked.append((thread, syscall, walk))
    each_within(SECONDS, Walk.run, walks.values())
    for thread, syscall, walk in blocked:
        thread.syscall = replace(syscall, path=walk.path)
