"""Which of a user's processes on a node belong to the job."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from hangscope.model.proctext import Stat
from hangscope.model.roles import is_launcher, rank_variable, slurm_step
from hangscope.model.wire import OWN_PROCESS, Selector


@dataclass
class Candidate:
    pid: int
    stat: Stat
    status: dict[str, str]
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    blocked: bool = False  # its command line and environment did not answer
    hidden: bool = False  # its environment is closed to us, so it may be any rank
    peers: list[str] = field(default_factory=list)  # the far ends of a launcher's connections


def select(candidates: Mapping[int, Candidate], host: str, selector: Selector) -> list[Candidate]:
    """Parents come before their children."""
    children = defaultdict(list)
    for candidate in candidates.values():
        children[candidate.stat.parent].append(candidate)

    found = []
    pending = [(c, False) for c in candidates.values() if c.stat.parent not in candidates]
    while pending:
        candidate, inherited = pending.pop()
        if OWN_PROCESS in candidate.environment:
            continue
        selected = inherited or _matches(candidate, host, selector)
        # Without an environment there is no telling; a rank on a dead filesystem is likeliest.
        if selected or (candidate.blocked and selector.environment):
            found.append(candidate)
        pending += [(child, selected) for child in children[candidate.pid]]
    return found


def _matches(candidate: Candidate, host: str, selector: Selector) -> bool:
    environment = candidate.environment
    if candidate.pid in selector.pids.get(host, ()):
        return True
    if selector.step is not None and slurm_step(environment) != selector.step:
        return False
    launches = is_launcher(candidate.stat.name, candidate.command)
    if selector.any_parallel_job:
        return launches or bool(rank_variable(environment))
    if launches and _names_any([*candidate.command, *candidate.peers], selector.contacts):
        return True
    wanted = [
        (name, values)
        for name, values in selector.environment.items()
        if name in environment or not candidate.hidden
    ]
    return bool(wanted and all(environment.get(name) in values for name, values in wanted))


def _names_any(words: list[str], contacts: list[str]) -> bool:
    text = " ".join(words)
    return any(re.search(rf"(?<![\w.-]){re.escape(end)}(?!\w)", text) for end in contacts)
