"""Listing a user's processes on this node, to find the job's."""

import os
from sys import intern
from typing import NamedTuple

from hangscope.model.proctext import parse_fields, parse_stat
from hangscope.model.selection import Candidate, daemons_among, select
from hangscope.model.wire import OWN_PROCESS, Daemon, Selector

from ..container import is_in_our_container
from ..deadline import each_within
from ..target import procfs
from . import files
from .sockets import SocketTables

SECONDS = 5


class Listing(NamedTuple):
    processes: list[Candidate]  # the job's; parents come before their children
    daemons: list[Daemon]


def find_job(
    uid: int, host: str, selector: Selector, tables: SocketTables | None = None
) -> Listing:
    """The job's processes on this node, and the launchers by which more of them may be found."""
    candidates, tables = _processes_of(uid), tables or SocketTables()
    for candidate in candidates.values():
        candidate.cgroup = procfs.read(f"/proc/{candidate.pid}/cgroup")
        if selector.whole_container:
            candidate.in_other_container = not is_in_our_container(candidate.pid)
        if candidate.stat.parent not in candidates:
            candidate.parent_title = _title_of_step_daemon(candidate.stat.parent)
        if candidate.pid == os.getpid():
            # After a change of user, our own environment is closed to us.
            candidate.environment = {OWN_PROCESS: "1"}
        elif not candidate.environment and _is_hidden(candidate):
            candidate.hidden = True
        elif candidate.launches and candidate.stat.name != "srun":
            candidate.connections = _connections_of(candidate.pid, tables)
    selected = select(candidates, host, selector)
    return Listing(selected, daemons_among(candidates, selected))


def _is_hidden(candidate: Candidate) -> bool:
    is_live = candidate.stat.state not in "ZX" and not candidate.blocked
    return is_live and procfs.link(f"/proc/{candidate.pid}/exe") is None


def _connections_of(pid: int, tables: SocketTables) -> list[tuple[str, str]]:
    opened, _ = files.open_files(pid, tables.of([pid]))
    return [(f.tcp.local, f.tcp.remote) for f in opened if f.tcp and f.tcp.state != "LISTEN"]


def _title_of_step_daemon(pid: int) -> str:
    """The command line of any other process could block."""
    is_step_daemon = procfs.read(f"/proc/{pid}/comm") == "slurmstepd\n"
    return procfs.read(f"/proc/{pid}/cmdline") if is_step_daemon else ""


def _processes_of(uid: int) -> dict[int, Candidate]:
    candidates = {}
    for pid in procfs.numbered_entries("/proc"):
        text = procfs.read(f"/proc/{pid}/status")
        if f"\nUid:\t{uid}\t" not in text or "\nKthread:\t1" in text:
            continue
        status = parse_fields(text)
        if stat := parse_stat(procfs.read(f"/proc/{pid}/stat")):
            candidates[pid] = Candidate(pid, stat, status)
    for pid, result in each_within(SECONDS, _command_and_environment, candidates).items():
        if isinstance(result, Exception):
            candidates[pid].blocked = True
        else:
            candidates[pid].command, candidates[pid].environment = result
    return candidates


def _command_and_environment(pid: int) -> tuple[list[str], dict[str, str]]:
    command = procfs.read(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
    settings = (entry.partition("=") for entry in procfs.read(f"/proc/{pid}/environ").split("\0"))
    return command, {intern(name): intern(value) for name, equals, value in settings if equals}
