"""A producer that is gone, and an exit that cannot finish."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, Status, ThreadState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed, plural
from hangscope.analysis.runtimes.python.frames import is_within
from hangscope.analysis.runtimes.python.tracebacks import last_process_error, last_traceback
from hangscope.analysis.runtimes.python.waits import PythonWaiter, PythonWaits, call_of, is_exiting
from hangscope.analysis.runtimes.python.workers import descendants, main_thread
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import vertex_for
from hangscope.logs.lines import Line
from hangscope.model.capture import Frame
from hangscope.model.frames.python_names import standard_name


def producer_facts(analysis: WaitAnalysis, waits: PythonWaits) -> Iterator[Fact]:
    """A child's wait is told as part of its rank's wait for it."""
    for record in waits.records:
        waiter, kind = record.waiter, record.call.kind
        if waiter.vertex not in analysis.graph.deadlocked or waiter.state.process.role == "child":
            continue
        only_joined = all(_is_joining(thread) for thread in record.servers)
        has_lost_producer = kind in ("item", "pipe") and (waits.thread_error or only_joined)
        if record.is_abandoned or has_lost_producer:
            yield _producer_fact(analysis, record, waits.thread_error)


def _producer_fact(analysis: WaitAnalysis, record: PythonWaiter, error: list[Line]) -> Fact:
    state, thread, kind = record.waiter.state, record.waiter.thread, record.call.kind
    who = state.name if thread is state.lead else f"thread {thread.thread.tid} of {state.name}"
    if kind == "pool":
        told, error = state.process.python, []
        replaced = told.replaced_workers if told else 0
        evidence = [f"{who} is {doing_at(thread)}, and every worker of the pool waits for a task"]
        if replaced:
            evidence.append(f"the pool has replaced {replaced} {plural('worker', replaced)}")
    else:
        others = (
            "each other thread waits too" if record.servers else "no other thread could serve it"
        )
        evidence = [f"{who} is {doing_at(thread)}, and {others}"]
    if kind == "pipe":
        error = last_process_error(analysis.launch.lines) or error
        dead = [c for c in analysis.launch.children(state) if c.status == Status.ENDED]
        evidence.append("no other live process has the queue's pipe")
        evidence += [f"its child {child.name} has ended" for child in dead[:2]]
    # In a log that all ranks share, an error that names another rank is not this one's.
    error = error if error and error[0].rank in (None, state.rank) else []
    evidence += [f"log: {line.text.strip()}" for line in error]
    values = {
        "on": {"lock": "abandoned-lock", "pool": "pool"}.get(kind, "producer"),
        "forked": "yes" if is_within(thread.site.python, "popen_fork._launch") else "no",
        "call": thread.doing,
        "location": place(thread.site.location),
        "error": error[-1].text.strip() if len(error) > 1 else "",
    }
    waiters = [record.waiter.vertex]
    return Fact("resource", [state], ranks_of([state]), evidence, values, waiters=waiters)


def import_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    """Yield a fact for a module that waits, while it is imported, for a thread that imports too."""
    for state in analysis.launch.processes_where(lambda s: s.others and call_of(s.lead)):
        importing = [t for t in state.others if call_of(t) and _is_in_importlib(t.site.python[0])]
        is_in_import = any(map(_is_in_importlib, state.lead.site.python[1:]))
        if importing and is_in_import and not importing[0].thread.wakeups:
            evidence = [
                f"{state.name} is {doing_at(state.lead)}, while a module is being imported",
                f"its thread {importing[0].thread.tid} waits for the lock of a module",
            ]
            fact = Fact("threads", [state], ranks_of([state]), evidence, {"through": "import"})
            fact.waiters, fact.confidence = [state.vertex], "medium"  # which module was not read
            yield fact


def _is_in_importlib(frame: Frame) -> bool:
    return frame.file == "<frozen importlib._bootstrap>"


def exit_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    """A program may well leave its work to threads, so an exit alone is no fault."""
    launch = analysis.launch
    programs = [state for state in launch.others if state.process.role == "other"]
    in_python = launch.ranks_where(lambda s: any(thread.site.python for thread in s.threads))
    for state in in_python if launch.ranks else programs:
        main = main_thread(state) if state.others else state.lead
        if not main.site.python or main.status != Status.BLOCKED or not is_exiting(main):
            continue
        vertex, (error, traceback) = vertex_for(state, main), _error_of(analysis, state)
        keepers = _threads_kept_for(state, main)
        holds_others_up = main is state.lead and vertex in analysis.awaited
        is_stuck = holds_others_up or vertex in analysis.graph.deadlocked
        # A cycle of locks among those threads is the better explanation.
        has_lock_wait = any((call := call_of(t)) and call.kind == "lock" for t in keepers)
        if not error and (not is_stuck or has_lock_wait):
            continue
        lines = [f"its thread {t.thread.tid} is {_activity(t)}" for t in keepers]
        if not keepers:
            alive = (c for c in descendants(launch, state) if c.status != Status.ENDED)
            lines = [f"its child {child.name} is {doing_at(child.lead)}" for child in alive]
        values = {"state": "exiting", "error": error, "who": "a thread" if keepers else "a child"}
        evidence = traceback + lines[:MAX_LISTED]
        yield Fact("process", [state], ranks_of([state]), evidence, values, waiters=[vertex])


def _error_of(analysis: WaitAnalysis, state: ProcessState) -> tuple[str, list[str]]:
    """Its uncaught exception, and lines of evidence that quote the traceback."""
    told = state.process.python
    if told and told.error:
        stack = () if told.error_stack is None else state.node.stacks[told.error_stack]
        own = [frame for frame in stack if not standard_name(frame)]
        own = [frame for frame in own if "-packages/" not in (frame.file or "")] or own
        path = listed((f"{frame.function} ({place(frame)})" for frame in own), " < ")
        return told.error, [f"{state.name} raised {told.error}" + (f" in {path}" if path else "")]
    own_lines = [line for line in analysis.launch.lines if line.rank == state.rank]
    quoted = last_traceback(own_lines)[1:] if state.rank is not None else []
    return quoted[-1].text.strip() if quoted else "", [f"log: {q.text.strip()}" for q in quoted]


def _threads_kept_for(state: ProcessState, main: ThreadState) -> list[ThreadState]:
    call, read = call_of(main), main.thread.python_wait
    if not call or call.kind != "join":
        return []
    others = [thread for thread in state.threads if thread is not main and thread.site.python]
    return [t for t in others if not read or not read.threads or t.thread.tid in read.threads]


def _activity(thread: ThreadState) -> str:
    """A thread whose target is itself a wait has no line of the program's."""
    has_own_line = thread.site.location and not standard_name(thread.site.location)
    return doing_at(thread) if has_own_line else f"in {thread.doing}"


def _is_joining(thread: ThreadState) -> bool:
    call = call_of(thread)
    return call is not None and call.kind == "join"
