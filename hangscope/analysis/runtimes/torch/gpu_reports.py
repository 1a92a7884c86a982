"""What NVML says of the GPUs, and NCCL's RAS service of the job."""

import re
from collections.abc import Iterator

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import MAX_LISTED
from hangscope.model.capture import Gpu

MAX_RAS_LINES = 8
# The ranks of a RAS report are those of a communicator, so it is the processes that tell.
_RAS_PROCESS = re.compile(r"[Pp]rocess \d+ on node")
_RAS_PROBLEM = re.compile(
    r"Communicator ranks have different|(has|have) (not )?launched|(has|have) status"
    r"|Missing communicator data from \d+ job|considered dead|(Asynchronous|Initialization) error"
)


def ras_evidence(launch: Launch) -> list[str]:
    """Return the lines of the report that say what is wrong, around the first to name a process."""
    report = next(filter(None, (node.nccl_report for node in launch.nodes)), "")
    lines = (line.strip() for line in report.splitlines())
    found = [line for line in lines if _RAS_PROCESS.search(line) or _RAS_PROBLEM.search(line)]
    named = next((at for at, line in enumerate(found) if _RAS_PROCESS.search(line)), 0)
    kept = list(dict.fromkeys(found[max(0, named - 3) :]))[:MAX_RAS_LINES]
    return [f"NCCL's RAS report: {line}" for line in kept]


def gpus_of(launch: Launch, state: ProcessState) -> list[Gpu]:
    """Return the GPUs that are known to be the process's own.

    A lost GPU lists no process, and in a container NVML may list the host's pids. So lost GPUs are
    given to the unlisted ranks only if they can have no other.
    """
    gpus = state.node.gpus
    if own := [gpu for gpu in gpus if state.pid in gpu.pids]:
        return own
    lost = [gpu for gpu in gpus if is_lost(gpu)]
    pids = {other.pid for other in launch.by_host[state.node.host] if other.rank is not None}
    listed = pids.intersection(pid for gpu in gpus for pid in gpu.pids)
    is_by_elimination = bool(listed) and len(pids - listed) <= len(lost)
    return lost if is_by_elimination or len(lost) == len(gpus) else []


def is_lost(gpu: Gpu) -> bool:
    """Return whether the GPU no longer answers. One that has had memory errors may work on."""
    return gpu.fault is not None and gpu.busy_percent is None and not gpu.pids


def gpu_evidence(launch: Launch, states: list[ProcessState]) -> Iterator[str]:
    """Yield the state of these processes' GPUs, and of each GPU of the job's nodes that is lost."""
    for state in states[:MAX_LISTED]:
        for gpu in gpus_of(launch, state):
            yield f"GPU {gpu.index} of {state.node.host} {_condition(gpu)}"
    lost = [(node, gpu) for node in launch.nodes for gpu in node.gpus if is_lost(gpu)]
    for node, gpu in lost[:MAX_LISTED]:
        yield f"GPU {gpu.index} of {node.host} {_condition(gpu)}"


def _condition(gpu: Gpu) -> str:
    if gpu.fault or gpu.busy_percent is None:
        return gpu.fault or "reports no fault"
    return f"is {gpu.busy_percent}% busy, and reports no fault"
