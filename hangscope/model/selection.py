"""Which of a user's processes on a node belong to the job."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hangscope.model.proctext import Stat
from hangscope.model.roles import is_launcher, rank_variable, slurm_step
from hangscope.model.wire import OWN_PROCESS, Daemon, Selector

_SSH_DAEMONS = ("sshd", "sshd-session")
_STEP_TITLE = re.compile(r"slurmstepd: \[(?P<SLURM_JOB_ID>\d+)\.(?P<SLURM_STEP_ID>\w+)")
_JOB_CGROUPS = (
    re.compile(r"slurm.*/job_(?P<SLURM_JOB_ID>\d+)/step_(?P<SLURM_STEP_ID>\w+)"),
    re.compile(r"slurmstepd\.scope/(?P<SLUID>s\w+)/step_(?P<SLURM_STEP_ID>\w+)"),
    re.compile(r"/pbs\w*\.service/jobid/(?P<PBS_JOBID>[^/\n]+)"),
)


@dataclass
class Candidate:
    pid: int
    stat: Stat
    status: dict[str, str]
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    blocked: bool = False  # its command line and environment did not answer
    hidden: bool = False  # its environment is closed to us, so it may be any rank
    connections: list[tuple[str, str]] = field(default_factory=list)  # a launcher's; near end first
    cgroup: str = ""  # the text of /proc/PID/cgroup
    parent_title: str = ""  # the parent's command line, where that is Slurm's step daemon
    in_other_container: bool = False  # of a pod whose containers see each other's processes

    @property
    def launches(self) -> bool:
        return is_launcher(self.stat.name, self.command)


def select(candidates: Mapping[int, Candidate], host: str, selector: Selector) -> list[Candidate]:
    """Return the job's processes, each parent before its children.

    A process that has lost the scheduler's variables gets them back in its `environment`."""
    # In a job script or an epilog, the command that attaches has the job's variables too.
    ordered = [c for c in _parents_first(candidates) if (host, c.pid) != selector.observer]
    if selector.whole_container:
        return _of_container([c for c in ordered if not c.in_other_container])
    _restore_job_variables(ordered, selector)
    logins = _adopted_logins(ordered, candidates, selector)
    found = _select(ordered, host, selector, logins)
    if not found and selector.may_run_in_logins:
        return _select(ordered, host, selector, logins=set())
    return found


def daemons_among(candidates: Mapping[int, Candidate], selected: list[Candidate]) -> list[Daemon]:
    """Return the user's launchers that have connections, whichever job they belong to."""
    pids = {candidate.pid for candidate in selected}
    connected = (c for c in candidates.values() if c.connections and c.launches)
    return [Daemon(c.pid, c.pid in pids, c.connections) for c in connected]


def _parents_first(candidates: Mapping[int, Candidate]) -> Iterator[Candidate]:
    """Yield each parent before its children, and leave out all that hangscope has started."""
    children = defaultdict(list)
    for candidate in candidates.values():
        children[candidate.stat.parent].append(candidate)
    pending = [c for c in candidates.values() if c.stat.parent not in candidates]
    while pending:
        candidate = pending.pop()
        if OWN_PROCESS not in candidate.environment:
            yield candidate
            pending += children[candidate.pid]


def _of_container(ordered: list[Candidate]) -> list[Candidate]:
    """Return the container's own processes, and any job that a visitor has started with `exec`.

    A visitor's shell, like a liveness probe, has the variables of a rank if the container has."""
    first = min(ordered, key=lambda c: (c.stat.start_ticks, c.pid), default=None)
    found, selected = [], set()
    for candidate in ordered:
        environment = candidate.environment
        variable = rank_variable(environment)
        is_rank = variable and (
            "python" in candidate.stat.name
            or (first and first.environment.get(variable) != environment[variable])
        )
        is_own = candidate.pid == 1 or candidate is first or candidate.stat.parent in selected
        if is_own or candidate.launches or is_rank:
            selected.add(candidate.pid)
            found.append(candidate)
    return found


def _restore_job_variables(ordered: list[Candidate], selector: Selector) -> None:
    """Add the scheduler's variables where a container cleared them, or they cannot be read."""
    placements: dict[int, dict[str, str]] = {}
    for candidate in ordered:
        placement = _placement(candidate, selector) or placements.get(candidate.stat.parent, {})
        placements[candidate.pid] = placement
        if placement.keys().isdisjoint(candidate.environment):
            candidate.environment = candidate.environment | placement


def _placement(candidate: Candidate, selector: Selector) -> dict[str, str]:
    """Return the scheduler's variables, as the parent's title or the cgroup gives them."""
    in_cgroups = (pattern.search(candidate.cgroup) for pattern in _JOB_CGROUPS)
    match = _STEP_TITLE.match(candidate.parent_title) or next(filter(None, in_cgroups), None)
    variables = match.groupdict() if match else {}
    if sluid := variables.pop("SLUID", None):
        job = selector.slurm_sluids.get(sluid)
        return variables | {"SLURM_JOB_ID": job} if job else {}
    return variables


def _adopted_logins(
    ordered: list[Candidate], candidates: Mapping[int, Candidate], selector: Selector
) -> set[int]:
    """Return the pids in SSH sessions that the node counts into the job, as pam_slurm_adopt
    does."""
    pids: set[int] = set()
    for candidate in ordered:
        parent = candidates.get(candidate.stat.parent)
        is_session = any(c.stat.name in _SSH_DAEMONS for c in (candidate, parent) if c)
        if (
            (is_session and _has_variables(candidate, selector))
            or "/step_extern" in candidate.cgroup
            or candidate.stat.parent in pids
        ):
            pids.add(candidate.pid)
    return pids


def _select(
    ordered: list[Candidate], host: str, selector: Selector, logins: set[int]
) -> list[Candidate]:
    found, selected = [], set()
    for candidate in ordered:
        is_login = candidate.pid in logins
        if candidate.stat.parent in selected or _matches(candidate, host, selector, is_login):
            selected.add(candidate.pid)
            found.append(candidate)
        # Without an environment there is no telling; a rank on a dead filesystem is likeliest.
        elif candidate.blocked and selector.environment:
            found.append(candidate)
    return found


def _matches(candidate: Candidate, host: str, selector: Selector, is_login: bool) -> bool:
    environment = candidate.environment
    if candidate.pid in selector.pids.get(host, ()):
        return True
    if candidate.stat.name in _SSH_DAEMONS:
        return False
    if selector.step is not None and slurm_step(environment) != selector.step:
        return False
    is_parallel = candidate.launches or bool(rank_variable(environment))
    if selector.any_parallel_job:
        return is_parallel
    far_ends = [far for _, far in candidate.connections]
    if candidate.launches and _names_any([*candidate.command, *far_ends], selector.contacts):
        return True
    if f"{environment.get('SLURM_JOB_ID')}.{slurm_step(environment)}" in selector.whole_steps:
        return True
    # A user who logs in to look at the job is no part of it, but what they launch there is.
    return _has_variables(candidate, selector) and (is_parallel or not is_login)


def _has_variables(candidate: Candidate, selector: Selector) -> bool:
    environment = candidate.environment
    # A task that hides its environment may have any variable, unless its step is known not to.
    may_have_any = candidate.hidden and slurm_step(environment) and not selector.whole_steps
    wanted = [
        (name, values)
        for name, values in selector.environment.items()
        if name in environment or not may_have_any
    ]
    return bool(wanted and all(environment.get(name) in values for name, values in wanted))


def _names_any(words: list[str], contacts: list[str]) -> bool:
    text = " ".join(words)
    return any(re.search(rf"(?<![\w.-]){re.escape(end)}(?!\w)", text) for end in contacts)
