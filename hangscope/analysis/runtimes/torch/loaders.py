"""Ranks that wait for a DataLoader's workers."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import WORKING, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import doing_at, syscall_text
from hangscope.analysis.runtimes.python.workers import Workers, descendants, workers_of
from hangscope.analysis.runtimes.torch.frames import LOADING


def review_loading(launch: Launch, state: ProcessState) -> None:
    """Set the status of a rank in a DataLoader from what its workers did.

    Waking only to check on them is no work. The launch's classes must be made anew afterwards.
    """
    lead = state.lead
    if lead.site.wait_name != LOADING:
        return
    has_had_batch = state.process.io_bytes or lead.thread.earlier_python_stack is not None
    is_asleep = lead.thread.state == "S" and lead.syscall is not None and lead.syscall.timed
    if lead.status == Status.COMPUTING and is_asleep and not has_had_batch:
        state.status = lead.status = Status.BLOCKED
    if is_loading(state) and _is_loading_slowly(launch, state):
        state.status = Status.COMPUTING


def is_loading(state: ProcessState) -> bool:
    lead = state.lead
    is_asleep = lead.status == Status.BLOCKED and not lead.site.is_blocked
    return is_asleep and lead.site.wait_name == LOADING and not lead.is_uninterruptible


def loader_workers(launch: Launch, state: ProcessState) -> Workers:
    return workers_of(launch, state, "_utils/worker.py", "_worker_loop")


def _is_loading_slowly(launch: Launch, state: ProcessState) -> bool:
    """Return whether the workers get on. Beside a stuck one, the others only fill their queues."""
    workers = loader_workers(launch, state)
    is_starting = any(worker.status in WORKING for worker in workers.unknown)
    return bool(workers.working or is_starting) and not workers.stuck


def loader_facts(launch: Launch, waiting: list[ProcessState]) -> Iterator[Fact]:
    for state in waiting:
        workers = loader_workers(launch, state)
        if not workers.stuck:
            continue
        evidence = [
            f"its worker {worker.process.pid} is {doing_at(worker.lead)}"
            f"{_function(worker)}, {_obstacle(launch, worker)}"
            for worker in workers.stuck[:2]
        ]
        if others := len(workers.idle) + len(workers.working):
            how = "at work or idle" if workers.working else "idle"
            evidence.append(f"{others} more of its workers {'is' if others == 1 else 'are'} {how}")
        first = workers.stuck[0]
        values = {"on": "loader", "child_state": first.status.value}
        values["resource"] = _obstacle(launch, first)
        values["location"] = place(first.lead.site.location)
        values["forked"] = "yes" if _waits_for_an_unheld_lock(first) else "no"
        fact = Fact("resource", [state], ranks_of([state]), evidence, values)
        # Beside workers that get on, one that paused for the window may only be slower.
        fact.confidence = "low" if workers.working else "medium"
        yield fact


def _function(worker: ProcessState) -> str:
    location = worker.lead.site.location
    return f" ({location.function})" if location and location.function else ""


def _obstacle(launch: Launch, worker: ProcessState) -> str:
    """Return what a worker is stuck on, as a phrase such as `opening /data/shard-7`."""
    lead, read = worker.lead, worker.lead.thread.python_wait
    if worker.status == Status.STOPPED:
        return "stopped by a signal or a debugger"
    if worker.status == Status.SLEEPING:
        left = read.seconds_left if read else None
        return "asleep" if left is None else f"asleep for up to {left} s more"
    if read and read.lock:
        return f"waiting for the lock `{read.lock}`"
    if lead.syscall and lead.syscall.path:
        is_fifo = lead.thread.wchan in ("wait_for_partner", "fifo_open")
        note = ", a FIFO whose other end nobody has opened" if is_fifo else ""
        verb = "opening" if lead.syscall.name.startswith("open") else "looking up"
        return f"{verb} {lead.syscall.path}{note}"
    children = [c for c in descendants(launch, worker) if c.status != Status.ENDED]
    if children and lead.site.wait_name:
        return f"waiting for its child {children[0].name}"
    return f"waiting in {syscall_text(launch, worker, lead) or 'the kernel'}"


def _waits_for_an_unheld_lock(worker: ProcessState) -> bool:
    read = worker.lead.thread.python_wait
    others = [thread for thread in worker.others if thread.site.has_user_code]
    return worker.lead.doing == "Lock.acquire" and not others and not (read and read.threads)
