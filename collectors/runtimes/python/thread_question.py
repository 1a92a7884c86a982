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
