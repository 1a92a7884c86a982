"""Pools that cannot run their tasks. Their threads' waits belong to the Python runtime."""

from collections.abc import Iterator
from dataclasses import replace

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.progress import was_seen_working
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, Status, ThreadState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, plural
from hangscope.analysis.program.source import Source
from hangscope.analysis.runtimes.python.frames import is_within
from hangscope.analysis.runtimes.python.tracebacks import last_thread_error
from hangscope.analysis.runtimes.python.waits import call_of
from hangscope.analysis.runtimes.python.workers import main_thread
from hangscope.analysis.runtimes.runtime import Runtime, TaskRow
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiters, vertex_for
from hangscope.model.capture import Frame, Stack, ThreadPool
from hangscope.model.frames.python_names import ASYNC_SAVE, CHECKPOINT_FOLDER, standard_name

MAX_PROCESSES = 64  # in a large job, the first stand for the rest
_FOR_RESULTS = ("Future.result", "futures.wait", "Thread.join")
# The one thread that delivers all the results of a pool of processes, and runs their callbacks.
_DELIVERS = ("pool._handle_results", "process.process_result_item")


class Pools(Runtime):
    @staticmethod
    def reviewed(launch: Launch) -> Launch:
        """Work that a library handed to a thread is shown at the user's line that started it."""
        for state in launch.ranks_where(lambda state: any(map(_calls_for_library, state.threads))):
            for thread in filter(_calls_for_library, state.threads):
                if path := _starting_path(launch, state, thread) or _awaiting_path(state):
                    own = state.own_lead() if thread is state.lead else thread
                    own.site = replace(
                        own.site, location=path[-1], path=path, via=None, has_user_code=True
                    )
                    launch.forget_classes()
        return launch

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._states = launch.processes_where(_may_have_stuck_pool)[:MAX_PROCESSES]

    def facts(self, analysis: WaitAnalysis) -> Iterator[Fact]:
        for state in self._states:
            for pool in state.process.thread_pools or ():
                if threads := _starving_threads(analysis, state, pool):
                    yield _starved_fact(state, pool, threads)
            if callback := _blocked_callback(state):
                yield _callback_fact(state, callback)
            if _has_lost_its_results(state):
                yield _lost_results_fact(self.launch, state)

    def task_rows(self, analysis: WaitAnalysis) -> Iterator[TaskRow]:
        for state in self._states:
            for pool in state.process.thread_pools or ():
                for thread in _starving_threads(analysis, state, pool):
                    is_for_queued = thread.thread.tid in pool.starved
                    yield _row(state, thread, "a queued task" if is_for_queued else "")
            if callback := _blocked_callback(state):
                yield _row(state, callback, "(in a callback of the pool)")


def _calls_for_library(thread: ThreadState) -> bool:
    return bool(thread.call and thread.site.python and not thread.site.has_user_code)


def _starting_path(launch: Launch, state: ProcessState, thread: ThreadState) -> Stack:
    """Returns the frames of the call that started a thread's work, if the source has just one."""
    if not any(CHECKPOINT_FOLDER in (frame.file or "") for frame in thread.site.python):
        return ()
    source, path, found = Source(launch.capture), main_thread(state).site.path, set()
    for depth, frame in enumerate(path):
        excerpt = source.excerpt(frame)
        for call in excerpt.calls if excerpt and not excerpt.is_newer else ():
            leads_deeper = call.order == "here" and depth + 1 < len(path)
            is_past = call.order != "later" or call.repeats
            if call.name == ASYNC_SAVE and is_past and not leads_deeper:
                found.add((*path[:depth], Frame(frame.function, frame.file, call.line)))
    return found.pop() if len(found) == 1 else ()


def _awaiting_path(state: ProcessState) -> Stack:
    waiting = [t for t in state.threads if t.site.has_user_code and t.doing in _FOR_RESULTS]
    return waiting[0].site.path if len(waiting) == 1 else ()


def _may_have_stuck_pool(state: ProcessState) -> bool:
    has_threads = bool(state.others and state.lead.site.python)
    return has_threads and not state.lead.call and not was_seen_working(state)


def _starving_threads(
    analysis: WaitAnalysis, state: ProcessState, pool: ThreadPool
) -> list[ThreadState]:
    """Return the threads of a full pool, if they all wait and only its queue could help."""
    threads = [thread for thread in state.threads if thread.thread.tid in pool.threads]
    calls = list(map(call_of, threads))
    is_waiting = all(call and call.kind in ("item", "signal", "pool") for call in calls)
    if not pool.queued or len(threads) < pool.size or not is_waiting:
        return []
    is_deadlocked = all(vertex_for(state, t) in analysis.graph.deadlocked for t in threads)
    return threads if is_deadlocked or len(pool.starved) == len(threads) else []


def _starved_fact(state: ProcessState, pool: ThreadPool, threads: list[ThreadState]) -> Fact:
    threads = sorted(threads, key=lambda thread: thread.thread.tid not in pool.starved)
    count = len(pool.starved) or len(threads)
    share = f"{count} of {pool.size} {plural('thread', pool.size)} wait{'s' * (count == 1)}"
    evidence = [f"thread {t.thread.tid} of the pool is {doing_at(t)}" for t in threads[:MAX_LISTED]]
    evidence.append(f"the pool's queue holds {pool.queued} {plural('task', pool.queued)}")
    values = {"fault": "starved" if pool.starved else "full", "share": share}
    values |= {"location": place(threads[0].site.location), "call": threads[0].doing}
    return _fact(state, evidence, values)


def _waits_for_results(state: ProcessState) -> bool:
    call = call_of(state.lead)
    return bool(call and (call.kind == "pool" or call.name in (*_FOR_RESULTS, "exit")))


def _blocked_callback(state: ProcessState) -> ThreadState | None:
    """Return the thread that should deliver results, if it rests in the program's own code."""
    for thread in state.others:
        python = thread.site.python
        is_still = thread.status in (Status.BLOCKED, Status.SLEEPING) and not thread.thread.wakeups
        in_callback = is_within(python, "pool._set", "_base._invoke_callbacks")
        is_for_own_pool = (call := call_of(thread)) and call.kind in ("pool", "item")
        is_in_the_way = is_for_own_pool or _waits_for_results(state)
        if is_still and in_callback and is_within(python, *_DELIVERS) and is_in_the_way:
            return thread
    return None


def _callback_fact(state: ProcessState, thread: ThreadState) -> Fact:
    evidence = [
        f"the thread that delivers the pool's results is {doing_at(thread)}, in a callback",
        f"{state.name} is {doing_at(state.lead)}",
    ]
    fact = _fact(state, evidence, {"fault": "callback", "location": place(thread.site.location)})
    fact.confidence = "high" if thread.status == Status.BLOCKED else "medium"
    return fact


def _has_lost_its_results(state: ProcessState) -> bool:
    """Return whether a multiprocessing pool has its other threads, but none for results."""
    running = [standard_name(frame) for thread in state.others for frame in thread.site.python]
    has_others = "pool._handle_workers" in running and "pool._handle_tasks" in running
    is_all_read = all(t.site.python or not _is_interpreting(t) for t in state.others)
    is_missing = "pool._handle_results" not in running
    return has_others and is_all_read and is_missing and _waits_for_results(state)


def _is_interpreting(thread: ThreadState) -> bool:
    return not thread.site.native or "PyEval_Eval" in thread.site.names


def _lost_results_fact(launch: Launch, state: ProcessState) -> Fact:
    evidence = [f"{state.name} is {doing_at(state.lead)}", "the pool has no thread for results"]
    error = last_thread_error(launch.lines)
    evidence += [f"log: {line.text.strip()}" for line in error if line.rank in (None, state.rank)]
    return _fact(state, evidence, {"fault": "no-results"})


def _fact(state: ProcessState, evidence: list[str], values: dict[str, str]) -> Fact:
    return Fact("pool", [state], ranks_of([state]), evidence, values, waiters=[state.vertex])


def _row(state: ProcessState, thread: ThreadState, waiting_for: str) -> TaskRow:
    name, vertex = str(thread.thread.tid), vertex_for(state, thread)
    return TaskRow(name, thread.doing, thread.site.location, waiting_for, vertex, noun="thread")
