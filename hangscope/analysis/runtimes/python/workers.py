"""The processes that take tasks from a pool or a data loader, and whether they get on."""

from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import WORKING, ProcessState, Status, ThreadState
from hangscope.model.frames.python_names import standard_name

LONG_SLEEP_SECONDS = 60


class Workers(NamedTuple):
    idle: list[ProcessState]  # they wait for a task
    working: list[ProcessState]
    stuck: list[ProcessState]  # in a task, and did not move
    unknown: list[ProcessState]  # descendants that may be workers, or about to be


def workers_of(launch: Launch, parent: ProcessState, file: str, *loops: str) -> Workers:
    """The descendants that run one of the functions `loops` of a file whose path ends so."""
    workers = Workers([], [], [], [])
    for state in descendants(launch, parent):
        stack = main_thread(state).site.python
        depths = (d for d, f in enumerate(stack) if f.function in loops and file in (f.file or ""))
        depth = next(depths, None)
        if state.status == Status.ENDED:
            continue
        if state.status == Status.UNKNOWN or depth is None:
            if not stack or state.status != Status.BLOCKED:
                workers.unknown.append(state)
        elif depth and standard_name(stack[depth - 1]) == "queues.get":
            has_had_task = state.status in WORKING and state.process.io_bytes
            (workers.working if has_had_task else workers.idle).append(state)
        elif any(map(_gets_on, (state, *descendants(launch, state)))):
            workers.working.append(state)
        else:
            workers.stuck.append(state)
    return workers


def descendants(launch: Launch, parent: ProcessState) -> list[ProcessState]:
    """Without other ranks, which one rank may have started, and without theirs."""
    family = [parent]
    for member in family:
        family += [c for c in launch.children(member) if c.rank is None and c not in family]
    return family[1:]


def main_thread(state: ProcessState) -> ThreadState:
    return next((t for t in state.threads if t.thread.tid == state.model.pid), state.lead)


def _gets_on(state: ProcessState) -> bool:
    thread = state.lead.thread
    left = thread.python_wait.seconds_left if thread.python_wait else None
    wakes_soon = thread.wakeups > 0 or (left is not None and left < LONG_SLEEP_SECONDS)
    return state.status in WORKING or (state.status == Status.SLEEPING and wakes_soon)
