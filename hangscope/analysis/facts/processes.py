"""A process has died, stopped or crashed, and the job lives on."""

import re
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import HELD, IDLING, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, at, doing_at, listed, name_ranks, whereabouts
from hangscope.analysis.wait_analysis import WaitAnalysis

_OUT_OF_MEMORY = re.compile(r"oom[-_ ]kill|out of memory", re.IGNORECASE)
_DEATH = re.compile(r"\bKilled\b|Segmentation fault|\bAborted\b|exited on signal")


def process_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch, awaited = analysis.launch, analysis.awaited
    if gone := launch.gone & awaited:
        yield _absence_fact(analysis, "gone", gone, _traces_of_death(launch, gone))
    if ended := launch.ranks_that_are(Status.ENDED) & awaited & analysis.graph.deadlocked:
        yield _absence_fact(analysis, "ended", ended, [f"{name_ranks(ended)} ended as we watched"])
    yield from _stopped(launch)
    yield from _crashes(launch)


def _absence_fact(
    analysis: WaitAnalysis, state: str, absent: frozenset[int], evidence: list[str]
) -> Fact:
    waiting = analysis.states_in(analysis.held)
    fact = Fact("process", waiting, absent, evidence + whereabouts(waiting), {"state": state})
    fact.waiters, fact.blame_is_certain = analysis.held, True
    return fact


def _traces_of_death(launch: Launch, gone: frozenset[int]) -> list[str]:
    evidence = [f"no live process is {name_ranks(gone)}, on any of the job's nodes"]
    evidence += [f"{s.name} is a zombie" for s in launch.others if s.process.state == "Z"][:2]
    leftovers = [s for s in launch.others if s.process.rank in gone and s.status != Status.ENDED]
    evidence += [f"{s.name} outlives rank {s.process.rank}" for s in leftovers[:2]]
    evidence += [
        f"the job's cgroup on {node.host} has had {node.machine.oom_kills} OOM kills"
        for node in launch.nodes
        if node.machine and node.machine.oom_kills
    ][:2]
    for pattern in (_OUT_OF_MEMORY, _DEATH):
        if quoted := [line.text for line in launch.lines if pattern.search(line.text)]:
            return [*evidence, f"the log says: {quoted[-1]}"]
    return evidence


def _stopped(launch: Launch) -> Iterator[Fact]:
    stopped = launch.states_of(launch.ranks_that_are(Status.STOPPED))
    stopped += [s for s in launch.others if s.status == Status.STOPPED and _runs_the_job(launch, s)]
    if not stopped:
        return
    evidence = [
        f"{state.name} is stopped by {state.process.tracer or 'a signal'}{at(state.lead)}"
        for state in stopped[:MAX_LISTED]
    ]
    ranks = ranks_of(state for state in stopped if state.rank is not None)
    values = {
        "state": "stopped",
        "who": name_ranks(ranks) if ranks else stopped[0].name,
        "pids": listed(f"{state.process.pid} on {state.node.host}" for state in stopped),
    }
    yield Fact("process", stopped, ranks, evidence, values)


def _runs_the_job(launch: Launch, state: ProcessState) -> bool:
    """A launcher, or a script above a launcher or a rank. An editor that was suspended is none."""
    family = [state]
    for relative in family:
        if relative.process.role == "launcher" or relative.rank is not None:
            return True
        family += [child for child in launch.children(relative) if child not in family]
    return False


def _crashes(launch: Launch) -> Iterator[Fact]:
    if dumping := launch.ranks_where(lambda state: state.model.dumping_core):
        evidence = [f"{state.name} is dumping core" for state in dumping[:MAX_LISTED]]
        values = {"state": "dumping-core", "interrupted": "an unknown place"}
        yield Fact("process", dumping, ranks_of(dumping), evidence, values)
    interrupted = launch.ranks_where(lambda state: state.lead.site.interrupted)
    held = [s for s in interrupted if s.status in (*HELD, *IDLING)]
    if held:
        evidence = [
            f"{state.name} took a signal at {place(state.lead.site.interrupted)}; "
            f"its handler is {doing_at(state.lead)}"
            for state in held[:MAX_LISTED]
        ]
        values = {"state": "in-handler", "interrupted": place(held[0].lead.site.interrupted)}
        yield Fact("process", held, ranks_of(held), evidence, values)
