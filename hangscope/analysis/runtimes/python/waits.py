"""The waits of threads in Python's locks, queues, joins, futures and pools."""

from collections.abc import Iterator
from typing import NamedTuple

from hangscope.analysis.graph.waits import Doubt, Wait, Waitpoint
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status, ThreadState
from hangscope.analysis.job.ways_out import HANDLER, OTHER_THREAD, could_act
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWaits
from hangscope.analysis.runtimes.python.frames import (
    PythonCall,
    is_within,
    python_call,
)
from hangscope.analysis.runtimes.python.tracebacks import last_thread_error
from hangscope.analysis.runtimes.python.workers import Workers, workers_of
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.frames.python_names import standard_name

_INTERRUPT = Doubt("an event is also how a program stands by until Ctrl-C")
_HANDLERS_UNREAD = Doubt("the program's signal handlers were not read")
_POOL_THREADS = ("pool._handle_tasks", "pool._handle_results", "pool._handle_workers")


class PythonWaiter(NamedTuple):
    waiter: Waiter
    call: PythonCall
    servers: list[ThreadState]  # the threads that could end its wait
    is_abandoned: bool  # nothing at all could


def call_of(thread: ThreadState) -> PythonCall | None:
    if thread.status != Status.BLOCKED or thread.is_uninterruptible or thread.thread.holds_gil:
        return None
    return python_call(thread.site.native, thread.site.python)


def is_exiting(thread: ThreadState) -> bool:
    """Whether it is a main thread whose program has ended, and that waits for what is left."""
    return is_within(thread.site.python, "threading._shutdown", "util._exit_function")


def pool_workers(launch: Launch, state: ProcessState, call: PythonCall) -> Workers | None:
    """For a wait on a multiprocessing pool, or on a future that an executor's processes serve."""
    if call.kind == "pool":
        return workers_of(launch, state, "multiprocessing/pool.py", "worker")
    if call.name in ("Future.result", "futures.wait"):
        return workers_of(launch, state, "futures/process.py", "_process_worker")
    return None


class PythonWaits:
    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        self._launch, self._waiters = launch, waiters
        self.records: list[PythonWaiter] = []
        self.on_processes = ResourceWaits(waiters)
        self.thread_error = last_thread_error(launch.lines)
        self._waits: list[Wait] = []

    def add(self, waiter: Waiter, call: PythonCall) -> bool:
        """False where the kernel's view of the wait is as good."""
        workers = pool_workers(self._launch, waiter.state, call)
        if call.kind == "other":
            return False
        if call.kind == "pipe":
            return self._add_pipe(waiter, call)
        if workers and workers.stuck:
            self.on_processes.add("child", waiter, "a worker of the pool", workers.stuck)
            self.on_processes.may_end.add(waiter)
        elif workers and call.kind == "pool" and _has_lost_its_task(waiter.state, workers):
            others = (
                t for t in waiter.state.others if not is_within(t.site.python, *_POOL_THREADS)
            )
            doubts = (OTHER_THREAD,) if any(map(could_act, others)) else ()
            self._add_abandoned(waiter, call, "a task that no worker has").doubts += doubts
        else:
            self._add_threads(waiter, call)
        return True

    def waits(self) -> Iterator[Wait]:
        yield from self._waits
        yield from self.on_processes.waits()

    def _add_threads(self, waiter: Waiter, call: PythonCall) -> None:
        state, read = waiter.state, waiter.thread.thread.python_wait
        tids = (read and read.threads) or ()
        named = [thread for thread in state.threads if thread.thread.tid in tids]
        is_read = bool(named) and len(named) == len(tids)
        servers = named if is_read else _possible_servers(state, waiter.thread)
        lock = f"the lock `{read.lock}`" if read and read.lock else "a lock"
        label = {"lock": lock, "join": "the end of a thread"}.get(call.kind, "another thread")
        if not servers and call.kind != "join":
            is_lock = call.kind == "lock"
            what = f"{lock} that no thread holds" if is_lock else "what no thread could give"
            self._add_abandoned(waiter, call, what)
            return
        targets = [self._waiters.vertex_of(state, thread) for thread in servers]
        wait = Wait(waiter.vertices, targets, any_of=not is_read, label=label)
        wait.lock = "mutex" if is_read else "python"
        wait.inferred = () if is_read else targets
        self._finish(wait, PythonWaiter(waiter, call, servers, False), is_exact=is_read)

    def _add_pipe(self, waiter: Waiter, call: PythonCall) -> bool:
        """A multiprocessing queue gives no end of file, because its reader holds both ends."""
        if waiter.thread.thread.partners != ():
            return False
        self._add_threads(waiter, call)
        return True

    def _add_abandoned(self, waiter: Waiter, call: PythonCall, label: str) -> Wait:
        point = Waitpoint("producer", waiter.vertex, label)
        wait = Wait(waiter.vertices, [point], lock="python", label=label)
        self._waits.append(Wait([point], endless=True, closed=True))
        self._finish(wait, PythonWaiter(waiter, call, [], True), call.kind == "pool")
        return wait

    def _finish(self, wait: Wait, record: PythonWaiter, is_exact: bool) -> None:
        syscall, told = record.waiter.thread.syscall, record.waiter.state.process.python
        wait.closed, wait.may_end = True, not syscall or syscall.timed
        has_error = bool(told and (told.error or self.thread_error))
        is_main = record.waiter.thread.thread.tid == record.waiter.state.pid
        may_have_handler = not is_exact and (not told or told.handles_signals)
        if record.call.kind == "signal" and (may_have_handler or not (record.servers or has_error)):
            wait.may_end = True  # which is how a server waits to be told to stop
        elif is_main and record.call.name == "Event.wait" and not has_error:
            wait.doubts = (_INTERRUPT,)
        elif may_have_handler and not has_error:
            wait.doubts = (HANDLER if told else _HANDLERS_UNREAD,)
        self._waits.append(wait)
        self.records.append(record)


def _possible_servers(state: ProcessState, waiting: ThreadState) -> list[ThreadState]:
    """Any thread that runs Python may release, put or notify, and a native one may call back."""
    caller = next((frame for frame in waiting.site.python if not standard_name(frame)), None)
    # A library's own wait may well be for its own thread.
    in_library = caller is not None and "-packages/" in (caller.file or "")

    def may_serve(thread: ThreadState) -> bool:
        if thread is waiting or thread.status == Status.ENDED or is_exiting(thread):
            return False
        if thread.thread.only_reports:
            return False
        if not thread.site.python:
            return could_act(thread)
        return (in_library or not thread.site.is_service) and not _stands_by(thread)

    return list(filter(may_serve, state.threads))


def _stands_by(thread: ThreadState) -> bool:
    """An executor's thread or a queue's feeder with nothing to do, until it is given work."""
    innermost = [standard_name(frame) for frame in thread.site.python[:2]]
    is_idle = innermost[0] == "thread._worker" or innermost == ["threading.wait", "queues._feed"]
    return is_idle and thread.status == Status.BLOCKED and not could_act(thread)


def _has_lost_its_task(state: ProcessState, workers: Workers) -> bool:
    """Every worker waits for a task, and the pool's own threads have none to pass on."""
    if not workers.idle or workers.working or workers.unknown or state.node.newcomers:
        return False
    handlers = [t for t in state.threads if is_within(t.site.python, *_POOL_THREADS)]
    # The thread that hands out tasks may be waiting for the next of them, as from a pipe.
    feeders = (t for t in handlers if is_within(t.site.python, "pool._handle_tasks"))
    return (
        bool(handlers)
        and not any(map(could_act, feeders))
        and all(
            thread.status == Status.BLOCKED and all(map(standard_name, thread.site.python))
            for thread in handlers
        )
    )
