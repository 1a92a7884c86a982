"""Launchers that have not started their ranks."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import BUSY, ProcessState, Status
from hangscope.analysis.job.wording import listed, syscall_text
from hangscope.analysis.wait_analysis import WaitAnalysis

MAX_DESCRIBED = 3


def launcher_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch, capture = analysis.launch, analysis.launch.capture
    if any(node.newcomers for node in launch.nodes) or analysis.working or analysis.held:
        return
    alive = [s for s in launch.launchers if s.status not in (Status.ENDED, Status.STOPPED)]
    if launch.ranks:
        alive = [launcher for launcher in alive if _lacks_step(launch, launcher)]
    # Ranks may be running on a node that we did not reach.
    if not alive or len(capture.nodes) < len(capture.job.hosts):
        return
    evidence = ["an srun has no step yet" if launch.ranks else "no rank is running"]
    busiest_first = sorted(alive, key=lambda state: state.status not in BUSY)
    evidence += [_describe(launch, launcher) for launcher in busiest_first[:MAX_DESCRIBED]]
    values = {"stage": "launch", "launchers": listed(state.process.name for state in alive)}
    waiters = [launcher.vertex for launcher in alive]
    yield Fact(
        "startup", alive, frozenset(), evidence + end_of_log(launch), values, waiters=waiters
    )


def end_of_log(launch: Launch) -> list[str]:
    return [f"the log ends: {line.text.strip()}" for line in launch.lines[-1:]]


def _describe(launch: Launch, launcher: ProcessState) -> str:
    doing = "spins"
    if launcher.status not in BUSY:
        doing = f"waits in {syscall_text(launch, launcher, launcher.lead) or '?'}"
    frames = listed(name for name in launcher.lead.site.names.split(" < ") if name[:1] != "?")
    return f"{launcher.name}, {launcher.process.age_seconds} s old, {doing}: {frames}"


def _lacks_step(launch: Launch, launcher: ProcessState) -> bool:
    """srun forks a helper once it has its step."""
    parent = launch.process_with_pid(launcher.node.host, launcher.process.parent)
    is_helper = parent and parent.process.name == "srun"
    return launcher.process.name == "srun" and not is_helper and not launch.children(launcher)
