"""Listing a user's processes on this node, to find the job's."""

import os
import re

from hangscope.model.proctext import parse_fields, parse_stat
from hangscope.model.roles import is_launcher
from hangscope.model.selection import Candidate, select
from hangscope.model.wire import OWN_PROCESS, Selector

from ..deadline import each_within
from ..target import procfs
from . import files, sockets

SECONDS = 5


def find_job(uid: int, host: str, selector: Selector) -> list[Candidate]:
    """The job's processes on this node. Parents come before their children."""
    candidates = _processes_of(uid)
    for candidate in candidates.values():
        if candidate.pid == os.getpid():
            # After a change of user, our own environment is closed to us.
            candidate.environment = {OWN_PROCESS: "1"}
        elif not candidate.environment and _is_hidden(candidate):
            candidate.hidden = True
            candidate.environment = _step_of_parent(candidate.stat.parent)
        elif selector.contacts and is_launcher(candidate.stat.name, candidate.command):
            candidate.peers = _peers_of(candidate.pid)
    return select(candidates, host, selector)


def _is_hidden(candidate: Candidate) -> bool:
    is_live = candidate.stat.state not in "ZX" and not candidate.blocked
    return is_live and procfs.link(f"/proc/{candidate.pid}/exe") is None


def _peers_of(pid: int) -> list[str]:
    opened, _ = files.open_files(pid, sockets.tcp_sockets(pid))
    return [file.tcp.remote for file in opened if file.tcp]


def _step_of_parent(parent: int) -> dict[str, str]:
    """A task that forbids tracing hides its environment too, but Slurm's daemon names its job."""
    if procfs.read(f"/proc/{parent}/comm") != "slurmstepd\n":
        return {}
    title = re.match(r"slurmstepd: \[(\d+)\.(\w+)", procfs.read(f"/proc/{parent}/cmdline"))
    return {"SLURM_JOB_ID": title[1], "SLURM_STEP_ID": title[2]} if title else {}


def _processes_of(uid: int) -> dict[int, Candidate]:
    candidates = {}
    for pid in procfs.numbered_entries("/proc"):
        status = parse_fields(procfs.read(f"/proc/{pid}/status"))
        if status.get("Uid", "").split()[:1] != [str(uid)] or status.get("Kthread") == "1":
            continue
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
    return command, {name: value for name, equals, value in settings if equals}
