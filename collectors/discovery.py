"""Which processes on this node belong to the job."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from hangscope.model.proctext import Stat, parse_fields, parse_stat
from hangscope.model.roles import is_launcher, rank_variable, slurm_step
from hangscope.model.wire import OWN_PROCESS, Selector

from . import procfs
from .deadline import each_within

SECONDS = 5


@dataclass
class Candidate:
    pid: int
    stat: Stat
    status: dict[str, str]
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    blocked: bool = False  # its command line and environment did not answer


def find_job(uid: int, host: str, selector: Selector) -> list[Candidate]:
    """Parents come before their children."""
    candidates = _processes_of(uid)
    children = defaultdict(list)
    for candidate in candidates.values():
        children[candidate.stat.parent].append(candidate)

    found = []
    pending = [(c, False) for c in candidates.values() if c.stat.parent not in candidates]
    while pending:
        candidate, inherited = pending.pop()
        if OWN_PROCESS in candidate.environment or candidate.pid == os.getpid():
            continue
        selected = inherited or _matches(candidate, host, selector)
        # Without an environment there is no telling; a rank on a dead filesystem is likeliest.
        if selected or (candidate.blocked and selector.environment):
            found.append(candidate)
        pending += [(child, selected) for child in children[candidate.pid]]
    return found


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


def _matches(candidate: Candidate, host: str, selector: Selector) -> bool:
    environment = candidate.environment
    if selector.step is not None and slurm_step(environment) != selector.step:
        return False
    if selector.any_parallel_job:
        return bool(rank_variable(environment)) or is_launcher(
            candidate.stat.name, candidate.command
        )
    wanted = selector.environment.items()
    return (
        candidate.pid in selector.pids.get(host, ())
        or any(word in " ".join(candidate.command) for word in selector.command_words)
        or bool(wanted and all(environment.get(name) in values for name, values in wanted))
    )
