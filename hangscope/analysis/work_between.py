"""Whether a job did any work between two captures, or could yet be rescued from above its ranks.

Only a job of which neither holds may be ended.
"""

from collections.abc import Iterator

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status, ThreadState
from hangscope.analysis.job.ways_out import could_act, timer_doubts
from hangscope.analysis.runtimes.registry import analysed_launches
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import vertex_for
from hangscope.model.capture import Capture, Process
from hangscope.model.roles import WRAPPERS

IDLE_SHARE = 0.02  # of one CPU, which a heartbeat stays below
SCRIPT_SHARE = 0.25  # likewise, for the short commands of a script's loop
HEARTBEAT_BYTES = 64 << 10

Processes = dict[tuple[str, int], Process]  # by host and pid


def work_between(first: Capture, second: Capture, seconds: float, is_hung: bool) -> str | None:
    """Returns the first sign of work in any process, thread, file or counter, in words.

    In a job that is only stalled, a thread that was busy at the second capture too is no such sign.
    """
    before, after = _processes_of(first), _processes_of(second)
    if _programs(before) != _programs(after):
        return "processes have started or ended"
    logs = {log.path for log in second.logs}
    for analysis, _ in analysed_launches(second):
        for state in analysis.launch.processes:
            earlier = before.get((state.node.host, state.pid))
            if not earlier:
                continue
            threads = [t for t in state.threads if is_hung or not t.thread.was_awake]
            signs = [
                *_use_of_cpu(analysis, state, threads, earlier, seconds),
                *_use_of_files(state.process, earlier, logs),
            ]
            if signs:
                return f"{state.name} {signs[0]}"
    return None


def rescuer(first: Capture, second: Capture) -> str | None:
    """Returns, in words, what could end a hung launch and go on, as `timeout` does in a script."""
    before = _processes_of(first)
    for analysis, _ in analysed_launches(second):
        launch = analysis.launch
        stuck = {state for waiter in analysis.waiters.known.values() for state in waiter.states}
        stuck = {state for state in stuck if state.rank is not None} if launch.ranks else stuck
        above = {state for member in stuck for state in launch.ancestors(member)}
        for state in launch.others:
            if state.model.role == "launcher" or state.status == Status.ENDED:
                continue
            if state in above and state not in stuck and not _only_waits(state):
                return f"{state.name}, which started it, may end it and go on"
            if _is_watchdog(launch, state) and (state.node.host, state.pid) in before:
                return f"the job's script may end it once {state.name} wakes"
    return None


def _only_waits(state: ProcessState) -> bool:
    syscall = state.lead.syscall
    is_untimed = state.status == Status.BLOCKED and syscall is not None and not syscall.timed
    return is_untimed and not any(timer_doubts(state)) and not any(map(could_act, state.others))


def _is_watchdog(launch: Launch, state: ProcessState) -> bool:
    """A loop that keeps a log has a new `sleep` each round, and a watchdog has one that lasts."""
    return state.model.name == "sleep" and not launch.rank_above(state)


def _processes_of(capture: Capture) -> Processes:
    return {
        (node.host, process.pid): process for node in capture.nodes for process in node.processes
    }


def _programs(processes: Processes) -> set[tuple[str, int]]:
    """Leaves out the passing commands of a script's loop, which count as its CPU time."""

    def is_passing(host: str, process: Process) -> bool:
        parent = processes.get((host, process.parent))
        is_from_script = parent is not None and bool(WRAPPERS.fullmatch(parent.name))
        is_brief = process.name == "sleep" or process.state in "ZX" or not process.age_seconds
        return process.role == "other" and is_from_script and is_brief and not process.library

    return {key for key, process in processes.items() if not is_passing(key[0], process)}


def _use_of_cpu(
    analysis: WaitAnalysis,
    state: ProcessState,
    threads: list[ThreadState],
    earlier: Process,
    seconds: float,
) -> Iterator[str]:
    process = state.process
    cpu_before = {thread.tid: thread.total_cpu_ms for thread in earlier.threads}
    if cpu_before.keys() != {thread.tid for thread in process.threads}:
        yield "has started or ended a thread"
        return
    if (
        process.total_children_cpu_ms - earlier.total_children_cpu_ms
        > 1000 * SCRIPT_SHARE * seconds
    ):
        yield "has run other programs"
    for thread in threads:
        spins_in_wait = thread.status in IN_CALL or thread.site.is_idle or thread.site.is_blocked
        if spins_in_wait or vertex_for(state, thread) in analysis.graph.stuck():
            continue
        # Equivalent ranks have no thread but their lead, whose record is their model's.
        record = thread.thread if state.equivalents.is_exact else process.threads[0]
        used = record.total_cpu_ms - cpu_before.get(record.tid, 0)
        if used > 1000 * IDLE_SHARE * seconds:
            yield f"has used the CPU in thread {record.tid}"


def _use_of_files(process: Process, earlier: Process, logs: set[str]) -> Iterator[str]:
    if _data_files(earlier, logs) != _data_files(process, logs):
        yield "has opened, read or written a file"
    # A script's totals include what its commands read to start.
    is_script = WRAPPERS.fullmatch(process.name)
    if not is_script and process.total_io_bytes - earlier.total_io_bytes > HEARTBEAT_BYTES:
        yield "has read or written data"


def _data_files(process: Process, logs: set[str]) -> set[tuple[str, int | None]]:
    """A job that is hung can go on printing."""
    files = (file for file in process.files if file.kind == "file" and file.fd > 2)
    return {(file.target, file.position) for file in files if file.target not in logs}
