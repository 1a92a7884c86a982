"""The interpreter's frames, and the wait of the standard library that a stack is in."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple

from hangscope.analysis.job.sites import FrameRules, module_name
from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.python_names import plain_name, standard_name
from hangscope.model.frames.user_code import is_interpreter

Kind = Literal[
    "lock",
    "join",  # for threads to end
    "item",  # that another thread is to produce or take
    "signal",  # that another thread, or a signal handler, is to give
    "pool",  # for a task in other processes
    "pipe",  # for an item from another process
    "other",  # the kernel knows as much about it as we do
]


class PythonCall(NamedTuple):
    name: str
    kind: Kind


WANTS_GIL = re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")
_TAKES_LOCK = re.compile(
    r"PyThread_acquire_lock|_PyMutex_Lock|_PyParkingLot_Park|_PySemaphore_Wait"
)
# Patterns of `module.function`, innermost frame first. The first that the stack begins with counts.
_CALLS: tuple[tuple[str, str, Kind], ...] = (
    (r"(threading\.wait )*pool\.wait pool\.get pool\.(star)?map", "Pool.map", "pool"),
    (r"(threading\.wait )*pool\.wait", "AsyncResult.get", "pool"),
    (r"threading\.wait pool\.next", "Pool.imap", "pool"),
    (r"threading\.wait _base\.(result|exception)", "Future.result", "item"),
    (r"(threading\.wait )+_base\.(wait|as_completed)", "futures.wait", "item"),
    (r"threading\.wait queue\.get", "Queue.get", "item"),
    (r"threading\.wait queue\.put", "Queue.put", "item"),
    (r"threading\.wait queue\.join", "Queue.join", "item"),
    (r"threading\.wait threading\.(acquire|__enter__)", "Semaphore.acquire", "signal"),
    (r"threading\.wait threading\.wait_for threading\._(wait|enter)", "Barrier.wait", "signal"),
    (r"threading\.wait threading\.wait", "Event.wait", "signal"),
    (r"threading\.wait", "Condition.wait", "signal"),
    (r"(threading\._wait_for_tstate_lock )?threading\._shutdown", "exit", "join"),
    (r"(threading\._wait_for_tstate_lock )?threading\.join", "Thread.join", "join"),
    (r"(connection\.\w+ )+queues\.get", "Queue.get", "pipe"),
    (r"(\S+ )*queues\.get", "Queue.get", "other"),
    (r"(\S+ )*queues\.put", "Queue.put", "other"),
    (r"(\S+ )*queues\.join", "Queue.join", "other"),
    (r"synchronize\.wait synchronize\.wait_for threading\._\w+", "Barrier.wait", "other"),
    (r"synchronize\.wait synchronize\.wait", "Event.wait", "other"),
    (r"(\S+ )*synchronize\.wait", "multiprocessing wait", "other"),
    (r"synchronize\.__enter__", "Lock.acquire", "other"),
    (r"(\S+ )*process\.join", "Process.join", "other"),
    (r"(connection\.\w+ )*connection\.recv(_bytes)?", "Connection.recv", "other"),
    (r"(\S+ )*subprocess\.(run|call)", "subprocess.run", "other"),
    (r"(\S+ )*subprocess\.communicate", "Popen.communicate", "other"),
    (r"(\S+ )*subprocess\.wait", "Popen.wait", "other"),
)
# Threads that libraries start to draw a bar or send a log, and that serve no wait of the program's.
_HOUSEKEEPING = re.compile(
    r"/(tqdm/_monitor|event_file_writer|_inductor/compile_worker/\w+|wandb/sdk/[\w/]+)\.py$"
)


class PythonFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return is_interpreter(frame)

    def is_service(self, start: Frame | None, python: Stack) -> bool:
        """The interpreter starts no thread for itself."""
        is_thread = bool(python) and plain_name(python[-1]) == "_bootstrap"
        return is_thread and any(_HOUSEKEEPING.search(frame.file or "") for frame in python)

    def is_idle(self, native: Stack, python: Stack) -> bool:
        """The thread that watches a pool's workers spins while a result lies unread."""
        return is_within(python, "pool._handle_workers")

    def is_blocked(self, names: str) -> bool:
        return bool(WANTS_GIL.search(names))

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        call = python_call(native, python)
        return call.name if call else None


@lru_cache(maxsize=1 << 12)
def python_call(native: Stack, python: Stack) -> PythonCall | None:
    """The wait that a sleeping thread with these stacks is in."""
    names = " ".join(f"{frame.function} {module_name(frame)}" for frame in native[:12])
    if not python or WANTS_GIL.search(names):
        return None
    standard = " ".join(takewhile(bool, map(standard_name, python))) + " "
    for pattern, name, kind in _CALLS:
        if re.match(f"(?:{pattern}) ", standard):
            return PythonCall(name, kind)
    if "_multiprocessing" in names:
        return PythonCall("multiprocessing wait", "other")
    if not _TAKES_LOCK.search(names):
        return None
    if "_queue" in names or standard.startswith("thread._worker "):
        return PythonCall("Queue.get", "item")
    return PythonCall("Lock.acquire", "lock")


def is_within(python: Stack, *names: str) -> bool:
    """Whether any frame is one of these functions of the standard library."""
    return any(standard_name(frame) in names for frame in python)
