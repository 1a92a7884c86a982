"""Tasks that wait for each other or for a dead task, and a call that blocks their loop."""

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed, plural
from hangscope.analysis.runtimes.asyncio.loops import LOOP_WAIT, Loop
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.model.frames.user_code import is_users_source

_UNRETRIEVED = "Task exception was never retrieved"


def stuck_loop_fact(analysis: WaitAnalysis, loop: Loop) -> Fact:
    tasks = loop.read.tasks
    stuck = loop.cycle or loop.bereft or loop.unserved
    first = tasks[stuck[0]]
    values = {
        "fault": "cycle" if loop.cycle else "failed" if loop.bereft else first.kind,
        "tasks": listed((tasks[at].name for at in stuck), " and " if len(stuck) == 2 else ", "),
        "task": first.name,
        "count": str(len(stuck)),
        "awaited": loop.awaited_text(first),
        "location": place(first.frame),
    }
    evidence = [loop.line_about(at) for at in stuck[:MAX_LISTED]]
    if loop.bereft and not loop.cycle:
        failed = loop.read.failed[first.failed or 0]
        values |= {"failed_task": failed.name, "error": failed.error}
        values["other_location"] = place(failed.frame)
    for failed in loop.read.failed[:2]:
        where = f" in {failed.frame.function} ({place(failed.frame)})" if failed.frame else ""
        evidence.append(f"task {failed.name} ended with {failed.error}{where}, never retrieved")
    if not loop.read.failed and any(_UNRETRIEVED in line.text for line in analysis.launch.lines):
        evidence.append(f"log: {_UNRETRIEVED}")
    if not loop.ways_out:
        evidence.append("no task is left that could run, and the loop has no timer or connection")
    state = loop.state
    return Fact("tasks", [state], ranks_of([state]), evidence, values, waiters=[state.vertex])


def cancelled_fact(loop: Loop) -> Fact | None:
    """Return a fact if asyncio.run has ended, and waits for tasks that it has cancelled."""
    is_ending = any(frame.function == "_cancel_all_tasks" for frame in loop.thread.site.python)
    if not is_ending or not loop.is_between_tasks or not loop.read.tasks:
        return None
    state, first = loop.state, loop.read.tasks[0]
    evidence = [loop.line_about(at) for at in range(len(loop.read.tasks))[:MAX_LISTED]]
    values = {"fault": "cancelled", "task": first.name, "location": place(first.frame)}
    return Fact("tasks", [state], ranks_of([state]), evidence, values, waiters=[state.vertex])


def blocked_loop_fact(analysis: WaitAnalysis, loop: Loop) -> Fact | None:
    """Return a fact if the user's code has kept the loop's thread from others that need it."""
    thread, state, tasks = loop.thread, loop.state, loop.read.tasks
    # A thread that woke may have run other tasks between two short calls.
    is_asleep = thread.status in (Status.BLOCKED, Status.SLEEPING) and not thread.thread.wakeups
    is_still = is_asleep and not thread.call
    is_in_user_code = thread.site.location and is_users_source(thread.site.location)
    told = thread.thread.python_wait
    is_for_other_thread = told and told.threads and told.threads != (thread.thread.tid,)
    if not is_still or thread.site.wait_name == LOOP_WAIT or is_for_other_thread:
        return None
    held_up = [
        at
        for at, task in enumerate(tasks)
        if task.kind not in ("running", "tasks") and task.frame and is_users_source(task.frame)
    ]
    is_for_own_loop = thread.doing == "Future.result" and loop.vertex in analysis.graph.deadlocked
    if not is_in_user_code or not (held_up or is_for_own_loop):
        return None
    who = next((f"task {task.name}" for task in tasks if task.kind == "running"), "a callback")
    evidence = [f"{who} is {doing_at(thread)}, on the thread that runs the event loop"]
    if held_up:
        names = listed(loop.name_at(at) for at in held_up)
        evidence.append(f"{len(held_up)} other {plural('task', len(held_up))} cannot run: {names}")
    values = {"fault": "blocked", "task": who, "location": place(thread.site.location)}
    values["call"] = "sleep" if thread.status == Status.SLEEPING else thread.doing
    fact = Fact("tasks", [state], ranks_of([state]), evidence, values, waiters=[state.vertex])
    fact.confidence = "high" if loop.vertex in analysis.graph.deadlocked else "medium"
    return fact
