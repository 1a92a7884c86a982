"""Runs in the copy of a process's interpreter, after question.py and under the same rules.

It tells what the threads' code can still do.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .question import is_in, stacks

# All that a thread may name if it only sleeps and prints, beside plain data and its own functions.
REPORTING_NAMES = {
    *("print", "range", "len", "str", "int", "float", "round", "repr", "min", "max", "format"),
    *("sleep", "time", "monotonic", "perf_counter", "strftime", "ctime", "asctime", "now"),
    *("datetime", "isoformat", "getpid", "stdout", "stderr", "flush", "write", "Wtime"),
    *("debug", "info", "warning", "wait", "is_set", "rank", "size", "Get_rank", "Get_size"),
}
# The types and modules on which those names mean what they seem to.
INERT_TYPES = (
    "int",
    "float",
    "str",
    "bool",
    "NoneType",
    "Event",
    "Logger",
    "RootLogger",
    "Intracomm",
)
INERT_MODULES = ("time", "sys", "os", "datetime", "logging", "mpi4py.MPI")
THREAD_START = ("_bootstrap", "_bootstrap_inner", "run")
ANOTHER_TASK = "another task"
# Where a task of asyncio waits for something that only another task can give.
TASK_WAITS = {
    "/asyncio/locks.py": ("acquire",),
    "/asyncio/queues.py": ("put", "join"),
}


def reporting_threads() -> "list[int]":
    """Returns the threads whose code, wherever it goes from here, only sleeps and prints."""
    found = []
    for ident, frames in stacks().items():
        own = [f for f in frames if not is_in(f, "/threading.py", *THREAD_START)]
        is_plain_thread = len(frames) > len(own) > 0 and own == frames[: len(own)]
        if is_plain_thread and _only_reports(
            own[-1].f_code, own[-1].f_globals, own[-1].f_locals, 0
        ):
            found.append(ident)
    return found


def _only_reports(code: "CodeType", scope: "Any", local: "Any", depth: int) -> bool:
    if depth > 4 or code.co_filename.endswith("/threading.py"):
        return False
    thread = local.get("self")
    if not all(_is_inert(v) for v in local.values() if v is not thread) or (
        depth and code.co_freevars
    ):
        return False
    for name in code.co_names:
        if name not in scope:
            attributes = getattr(thread, "__dict__", {})
            is_known = (
                _is_inert(attributes[name]) if name in attributes else name in REPORTING_NAMES
            )
            if not is_known or hasattr(type(thread), name):
                return False
        elif type(value := scope[name]) is type(_only_reports):
            if not _only_reports(value.__code__, value.__globals__, {}, depth + 1):
                return False
        elif not (_is_inert(value) or (name in REPORTING_NAMES and type(value) is type(print))):
            return False
    inner = (constant for constant in code.co_consts if type(constant) is type(code))
    return all(_only_reports(constant, scope, {}, depth + 1) for constant in inner)


def _is_inert(value: "Any") -> bool:
    if type(value) is type(sys):
        return value.__name__ in INERT_MODULES
    is_standard = type(value).__module__ in ("builtins", "threading", *INERT_MODULES)
    return is_standard and type(value).__name__ in INERT_TYPES


def path_in_frame(request: bytes) -> str:
    """Evaluates an expression in a frame. Whatever that does, it does to the copy."""
    ident, file, expression = request.decode().split("\n", 2)
    for frame in stacks().get(int(ident), ()):
        if frame.f_code.co_filename.endswith(file):
            try:
                path = eval(expression, frame.f_globals, dict(frame.f_locals))
                return str(sys.modules["os"].fsdecode(path))
            except Exception:
                continue
    return ""


def stuck_tasks() -> "list[tuple[str, str, str, int]]":
    """Returns each task's wait, function, file and line, if all wait only for each other."""
    tasks = sys.modules.get("asyncio.tasks")
    for frames in stacks().values():
        for frame in frames[:3]:
            if tasks and is_in(frame, "/asyncio/base_events.py", "_run_once"):
                everyone = tasks.all_tasks(frame.f_locals["self"])
                waits = [_task_wait(task, everyone) for task in everyone]
                found = [wait for wait in waits if wait]
                found.sort(key=lambda wait: wait[0] == ANOTHER_TASK)
                return found if all(waits) else []
    return []


def _task_wait(task: "Any", everyone: "set[Any]") -> "tuple[str, str, str, int] | None":
    """Returns None for a task that awaits anything else, such as an event or a bare future."""
    frames, awaited = [], task.get_coro()
    while getattr(awaited, "cr_frame", None):
        frames.append(awaited.cr_frame)
        awaited = awaited.cr_await
    own = [frame for frame in frames if "/asyncio/" not in frame.f_code.co_filename]
    if not own:
        return None
    place = own[-1].f_code.co_name, own[-1].f_code.co_filename, own[-1].f_lineno
    waiter = task._fut_waiter
    if all(child in everyone or child.done() for child in getattr(waiter, "_children", [waiter])):
        return ANOTHER_TASK, *place
    for frame in frames[len(own) :]:
        if any(is_in(frame, file, *functions) for file, functions in TASK_WAITS.items()):
            return f"{type(frame.f_locals['self']).__name__}.{frame.f_code.co_name}", *place
    return None
