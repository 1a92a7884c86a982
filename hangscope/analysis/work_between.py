"""Whether a job did any work between two captures. Only a job that did none may be ended."""

from collections.abc import Iterator

from hangscope.analysis.job.states import IN_CALL, ProcessState
from hangscope.analysis.runtimes.registry import analysed_launches
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import vertex_for
from hangscope.model.capture import Capture, Process
from hangscope.model.folding import outlined_nodes

IDLE_SHARE = 0.02  # of one CPU, which a heartbeat stays below
HEARTBEAT_BYTES = 64 << 10


def work_between(first: Capture, second: Capture, seconds: float) -> str | None:
    """The first sign of work in any process, thread, file or counter, in words."""
    before, after = _processes_of(first), _processes_of(second)
    if before.keys() != after.keys() or any(node.newcomers for node in outlined_nodes(second)):
        return "processes have started or ended"
    logs = {log.path for log in second.logs}
    for analysis, _ in analysed_launches(second):
        for state in analysis.launch.processes:
            earlier = before.get((state.node.host, state.process.pid))
            signs = _signs_of_work(analysis, state, earlier, logs, seconds) if earlier else ()
            for sign in signs:
                return f"{state.name} {sign}"
    return None


def _processes_of(capture: Capture) -> dict[tuple[str, int], Process]:
    return {
        (node.host, process.pid): process for node in capture.nodes for process in node.processes
    }


def _signs_of_work(
    analysis: WaitAnalysis, state: ProcessState, earlier: Process, logs: set[str], seconds: float
) -> Iterator[str]:
    process = state.process
    cpu_before = {thread.tid: thread.total_cpu_ms for thread in earlier.threads}
    if cpu_before.keys() != {thread.tid for thread in process.threads}:
        yield "has started or ended a thread"
        return
    for thread in state.threads:
        spins_in_wait = thread.status in IN_CALL or thread.site.is_idle or thread.site.is_blocked
        if spins_in_wait or vertex_for(state, thread) in analysis.graph.stuck():
            continue
        # Twins have no thread but their lead, whose record is their model's.
        record = thread.thread if state.twins.is_exact else process.threads[0]
        used = record.total_cpu_ms - cpu_before.get(record.tid, 0)
        if used > 1000 * IDLE_SHARE * seconds:
            yield f"has used the CPU in thread {record.tid}"
    if _data_files(earlier, logs) != _data_files(process, logs):
        yield "has opened, read or written a file"
    if process.total_io_bytes - earlier.total_io_bytes > HEARTBEAT_BYTES:
        yield "has read or written data"


def _data_files(process: Process, logs: set[str]) -> set[tuple[str, int | None]]:
    """A job that is hung can go on printing."""
    files = (file for file in process.files if file.kind == "file" and file.fd > 2)
    return {(file.target, file.position) for file in files if file.target not in logs}
