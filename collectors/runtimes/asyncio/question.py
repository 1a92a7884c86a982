"""Runs in the copy of a process's interpreter, under the rules of python/question.py.

It tells what each task of each running event loop awaits.
"""

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..python.object_question import (
        frame_record,
        frames_by_tid,
        is_own,
        name_of,
        named_objects,
        program_frame,
    )
    from ..python.question import is_in

MAX_TASKS, MAX_NAMED, MAX_FAILED, MAX_DEPTH = 400, 24, 8, 64
MAX_ERROR_LENGTH = 300
LINKS = (("cr_frame", "cr_await"), ("gi_frame", "gi_yieldfrom"), ("ag_frame", "ag_await"))
WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper")
KINDS = {"acquire": "lock", "put": "room", "join": "room", "get": "item", "wait": "signal"}


def event_loops() -> "dict[int, dict[str, Any]]":
    """Return the record of the loop that each thread runs."""
    if "asyncio.tasks" not in sys.modules:
        return {}
    loops = {tid: (_loop_in(frames), frames) for tid, frames in frames_by_tid().items()}
    return {tid: _loop_record(*found) for tid, found in loops.items() if found[0]}


def _loop_in(frames: "list[FrameType]") -> "Any":
    for frame in frames:
        if frame.f_code.co_name == "_run_once":
            return frame.f_locals.get("self")
    # uvloop has no Python frame, so its loop is among the objects of the frames that started it.
    kind = getattr(sys.modules.get("uvloop.loop"), "Loop", None)
    for frame in frames if kind else ():
        runner = frame.f_locals.get("self") if _is_asyncio(frame) else None
        for value in [runner._loop] if runner else (value for _, value in named_objects([frame])):
            if kind and issubclass(type(value), kind) and value.is_running():
                return value
    return None


def _loop_record(loop: "Any", frames: "list[FrameType]") -> "dict[str, Any]":
    module = sys.modules["asyncio.tasks"]
    everyone = sorted(module.all_tasks(loop), key=lambda t: (len(t.get_name()), t.get_name()))
    tasks = [_Task(task, frames) for task in everyone[:MAX_TASKS]]
    failed = _failed_tasks(loop, tasks, frames)
    used_by_failed = [{id(value) for _, value in named_objects(_raised_in(t))} for t in failed]
    places = {id(task.task): at for at, task in enumerate(tasks)}
    records, named = [], 0
    for task in tasks:
        record = task.record(tasks, places)
        if task.subject is not None and named < MAX_NAMED:
            named += 1
            record["variable"] = name_of(task.subject, task.program_frames)
            sharers = [at for at, used in enumerate(used_by_failed) if id(task.subject) in used]
            if sharers and task.kind != "lock":
                users = [other for other in tasks if other.may_serve(task)]
                record.update(failed=sharers[0], awaits=[places[id(u.task)] for u in users])
                record.update(any_of=True)
        records.append(record)
    left_out = len(everyone) - len(tasks)
    return {"tasks": records, "failed": [_failure_record(t) for t in failed], "left_out": left_out}


class _Task:
    """A live task, with the coroutines that it awaits through."""

    def __init__(self, task: "Any", thread_frames: "list[FrameType]") -> None:
        self.task = task
        self.chain = _chain_of(task.get_coro())
        self.frames = [frame for _, frame in self.chain]
        self.is_running = bool(self.frames) and self.frames[-1] in thread_frames
        if self.is_running:
            self.frames = thread_frames[: thread_frames.index(self.frames[-1]) + 1]
        self.place = program_frame(self.frames)
        self.program_frames = [frame for frame in self.frames if not _is_asyncio(frame)]
        self.subject: Any = None  # the lock, queue, event or future that it waits on
        self.futures: list[Any] = []  # that it waits for, if they may be tasks
        self.any_of = False
        self._entered: list[Any] | None = None
        self._used: set[int] | None = None
        self.kind, self.call = self._read_wait()

    def _read_wait(self) -> "tuple[str, str]":
        waiter = self.task._fut_waiter
        if self.is_running or not self.frames or waiter is None or waiter.done():
            return "running" if self.is_running else "ready", ""
        inner, *outer = self.frames
        if outer and is_in(outer[0], "/asyncio/queues.py", "join"):
            inner = outer[0]
        if is_in(inner, "/asyncio/locks.py", *KINDS) or is_in(inner, "/asyncio/queues.py", *KINDS):
            self.subject, name = inner.f_locals["self"], inner.f_code.co_name
            owner = next(c for c in type(self.subject).__mro__ if c.__module__[:8] == "asyncio.")
            return KINDS[name], f"{owner.__name__}.{name}"
        if is_in(inner, "/asyncio/tasks.py", "_wait"):
            self.futures = list(inner.f_locals["fs"])
            self.any_of = inner.f_locals["return_when"] == "FIRST_COMPLETED"
        elif is_in(inner, "/asyncio/tasks.py", "wait_for"):
            self.futures = _members_of(inner.f_locals["fut"])
        elif is_in(inner, "/asyncio/taskgroups.py", "__aexit__", "_aexit"):
            self.futures = list(inner.f_locals["self"]._tasks)
        elif hasattr(waiter, "get_coro") or hasattr(waiter, "_children"):
            self.futures = _members_of(waiter)
        self.futures = [future for future in self.futures if not future.done()]
        if self.futures:
            return "tasks", ""
        if inner is self.place:
            self.subject = waiter
            return "signal", "Future"
        called = self.frames[: self.frames.index(self.place)] if self.place else self.frames
        code = called[-1].f_code
        return "other", getattr(code, "co_qualname", code.co_name)

    def record(self, tasks: "list[_Task]", places: "dict[int, int]") -> "dict[str, Any]":
        awaits = [places[id(future)] for future in self.futures if id(future) in places]
        kind, any_of = self.kind, self.any_of
        if kind == "tasks" and len(awaits) < len(self.futures) and (any_of or not awaits):
            kind, awaits = "signal", []
        if kind == "lock":
            awaits, any_of = _holders_of(self.subject, tasks), True
        return {
            "name": self.task.get_name()[:MAX_ERROR_LENGTH].encode(errors="replace").decode(),
            "kind": kind,
            "call": self.call,
            "frame": frame_record(self.place) if self.place else None,
            "awaits": awaits,
            "any_of": any_of,
        }

    def times_inside(self, lock: "Any") -> int:
        """Return how many `async with` blocks of the lock it has entered, and not left to wait."""
        if self._entered is None:
            self._entered = [m for coroutine, _ in self.chain for m in _managers_of(coroutine)]
        blocks = sum(_is_same_lock(manager, lock) for manager in self._entered)
        # `async with` keeps the lock's `__aexit__` from before the lock is taken.
        outside = [f for f in self.frames if is_in(f, "/asyncio/locks.py", "__aenter__", "wait")]
        return blocks - sum(_is_same_lock(f.f_locals["self"], lock) for f in outside)

    def may_serve(self, waiting: "_Task") -> bool:
        if self.subject is waiting.subject and self.kind == waiting.kind:
            return False
        if self._used is None:
            self._used = {id(value) for _, value in named_objects(self.program_frames)}
        return id(waiting.subject) in self._used


def _is_asyncio(frame: "FrameType") -> bool:
    return "/asyncio/" in frame.f_code.co_filename and not is_own(frame)


def _chain_of(awaited: "Any") -> "list[tuple[Any, FrameType]]":
    """Return the coroutines that await each other, with their frames, the innermost first."""
    chain: list[tuple[Any, FrameType]] = []
    while awaited is not None and len(chain) < MAX_DEPTH:
        if type(awaited).__name__ in WRAPPERS:
            awaited = gc.get_referents(awaited)[0]
        links = [(getattr(awaited, frame, None), link) for frame, link in LINKS]
        frame, link = next((pair for pair in links if pair[0]), (None, ""))
        if not frame:
            break
        chain.insert(0, (awaited, frame))
        awaited = getattr(awaited, link)
    return chain


def _members_of(future: "Any") -> "list[Any]":
    children = getattr(future, "_children", None)
    return [future] if children is None else [m for child in children for m in _members_of(child)]


def _managers_of(coroutine: "Any") -> "list[Any]":
    """Return the objects of a coroutine's open `async with` blocks, which its value stack has."""
    values = gc.get_referents(coroutine)
    if sys.version_info < (3, 11):  # noqa: UP036
        frames = [value for value in values if type(value).__name__ == "frame"]
        values = gc.get_referents(*frames)
    managers = []
    for at, value in enumerate(values):
        kind = type(value).__name__
        if kind == "method" and value.__name__ == "__aexit__":
            managers.append(value.__self__)
        elif kind == "function" and value.__name__ == "__aexit__":
            managers += values[at + 1 : at + 2]  # from 3.14, a method lies beside its object
    generators = [m.gen for m in managers if type(m).__name__ == "_AsyncGeneratorContextManager"]
    return managers + [manager for inner in generators for manager in _managers_of(inner)]


def _is_same_lock(manager: "Any", lock: "Any") -> bool:
    return manager is lock or (type(manager).__name__ == "Condition" and manager._lock is lock)


_holders: "dict[int, list[int]]" = {}


def _holders_of(lock: "Any", tasks: "list[_Task]") -> "list[int]":
    """Return the places of the tasks that hold a lock, or none if some holder is not known."""
    if id(lock) not in _holders:
        found = [at for at, task in enumerate(tasks) if task.times_inside(lock) > 0]
        # A lock or a permit that was just released belongs to a waiter that has yet to run.
        is_passing = any(future.done() for future in lock._waiters or ())
        _holders[id(lock)] = [] if is_passing else found
    return _holders[id(lock)]


def _failed_tasks(loop: "Any", tasks: "list[_Task]", frames: "list[FrameType]") -> "list[Any]":
    """Return the tasks that ended with an exception which nobody has retrieved."""
    module = sys.modules["asyncio.tasks"]
    # Before 3.12 this has the tasks that have ended too.
    candidates = list(getattr(module, "_all_tasks", ()))
    if not hasattr(module, "_all_tasks"):
        waiting = [task for task in tasks if task.kind not in ("other", "ready")][:MAX_NAMED]
        groups = [frames, *(task.program_frames for task in waiting)]
        candidates = [value for group in groups for _, value in named_objects(group)]
        candidates += [m for task in waiting for m in _members_of(task.task._fut_waiter)]
    failed = {
        id(task): task
        for task in candidates
        if issubclass(type(task), module.Task) and task._log_traceback and task.get_loop() is loop
    }
    return list(failed.values())[:MAX_FAILED]


def _traceback_of(task: "Any") -> "list[Any]":
    """Return the links of a failed task's traceback, the innermost first."""
    links, link = [], task.exception().__traceback__
    while link:
        links.append(link)
        link = link.tb_next
    return links[::-1][:MAX_DEPTH]


def _raised_in(task: "Any") -> "list[FrameType]":
    return [link.tb_frame for link in _traceback_of(task) if not _is_asyncio(link.tb_frame)]


def _failure_record(task: "Any") -> "dict[str, Any]":
    error, frame = task.exception(), program_frame(_raised_in(task))
    lines = [link.tb_lineno for link in _traceback_of(task) if link.tb_frame is frame]
    # Not str(error), which would run the program's own code.
    words = ", ".join(str(word) for word in error.args if type(word) in (str, int, float))
    text = ": ".join(filter(None, (type(error).__name__, words.partition("\n")[0])))
    return {
        "name": task.get_name()[:MAX_ERROR_LENGTH].encode(errors="replace").decode(),
        "error": text[:MAX_ERROR_LENGTH].encode(errors="replace").decode(),
        "frame": frame_record(frame, lines[0]) if frame else None,
    }
