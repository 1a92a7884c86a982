"""Ranks that wait for a GPU which is at fault, or has no collective to wait for."""

import re
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, whereabouts
from hangscope.analysis.runtimes.torch.binding import waits_for_device
from hangscope.analysis.runtimes.torch.histories import histories_of
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.capture import Gpu

# The lines of a RAS report that name what is wrong, or where. Its ranks are a communicator's own.
_RAS_FINDING = re.compile(
    r"Communicator ranks have different|(has|have) (not )?launched|Process \d+ on node"
    r"|Missing communicator data from \d+ job|considered dead|(Asynchronous|Initialization) error"
)


def device_facts(analysis: WaitAnalysis, waiting: list[ProcessState]) -> Iterator[Fact]:
    """`waiting` are the processes in a call to a GPU that no recorded collective accounts for."""
    launch = analysis.launch
    held = launch.states_of(launch.ranks_that_are(*IN_CALL))
    on_device = [state for state in held if state.node.gpus and waits_for_device(state)]
    faulty = [state for state in on_device if any(gpu.fault for gpu in _gpus_of(state))]
    if faulty:
        fact = _fact(launch, faulty, "fault")
        is_named = all(s.process.pid in gpu.pids for s in faulty for gpu in _gpus_of(s))
        fact.confidence = "high" if is_named else "medium"
        yield fact
    if alone := [state for state in waiting if not _may_be_in_collective(state)]:
        yield _fact(launch, alone, "alone")
    elif waiting:
        fact = _fact(launch, waiting, "unread")
        fact.culprits, fact.confidence = frozenset(), "low"
        yield fact


def ras_evidence(launch: Launch) -> list[str]:
    report = next(filter(None, (node.nccl_report for node in launch.nodes)), "")
    lines = (line.strip() for line in report.splitlines() if _RAS_FINDING.search(line))
    return [f"NCCL's RAS report: {line}" for line in dict.fromkeys(lines)][:MAX_LISTED]


def _fact(launch: Launch, states: list[ProcessState], resource: str) -> Fact:
    evidence = whereabouts(states) or [f"{states[0].name} is {doing_at(states[0].lead)}"]
    for state in states[:MAX_LISTED]:
        gpus = [g for g in _gpus_of(state) if g.fault or state.process.pid in g.pids]
        evidence += [f"GPU {gpu.index} of {state.node.host} {_condition(gpu)}" for gpu in gpus]
    values = {"on": "device", "resource": resource}
    return Fact("resource", states, ranks_of(states), evidence + ras_evidence(launch), values)


def _gpus_of(state: ProcessState) -> list[Gpu]:
    """A GPU that is lost lists no process, so it may be that of any that no other GPU lists."""
    gpus = state.node.gpus
    own = [gpu for gpu in gpus if state.process.pid in gpu.pids]
    return own or [gpu for gpu in gpus if gpu.fault and not gpu.pids]


def _condition(gpu: Gpu) -> str:
    if gpu.fault or gpu.busy_percent is None:
        return gpu.fault or "reports no fault"
    return f"is {gpu.busy_percent}% busy, and reports no fault"


def _may_be_in_collective(state: ProcessState) -> bool:
    """Whether it uses NCCL, and what it has issued there was not read."""
    histories = histories_of(state)
    if histories:
        return any(h.issued is None and "ccl" in (h.backend or "ccl") for h in histories)
    library = state.model.library
    return bool(library and "nccl" in library.fabric) or "ccl" in state.lead.site.names
