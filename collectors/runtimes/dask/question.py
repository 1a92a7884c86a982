"""Runs in the copy of a process's interpreter, under the rules of python/question.py.

It tells what the process's Dask scheduler, workers and threads hold and wait for.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..python.object_question import frame_record, frames_by_tid, named_objects, program_frame

MAX_NAME_LENGTH, MAX_EVENTS, MAX_LOCKS = 80, 2000, 32
NAMED_OBJECTS = ("lock", "semaphore", "event", "queues", "variable")  # modules of `distributed`
SILENT_SECONDS = 30


def dask_state() -> "dict[str, Any]":
    workers = [w for w in _instances("worker", "Worker") if w.status.name in ("running", "paused")]
    schedulers = [s for s in _instances("scheduler", "Scheduler") if s.status.name == "running"]
    counts = [worker.state.executed_count for worker in workers]
    counts += [scheduler.transition_counter for scheduler in schedulers]
    threads = (_thread_record(tid, frames, workers) for tid, frames in frames_by_tid().items())
    return {
        "workers": len(workers),
        "slots": sum(worker.state.nthreads for worker in workers),
        "ready": sum(len(worker.state.ready) for worker in workers),
        "finished": sum(counts),
        "threads": list(filter(None, threads)),
        "scheduler": _scheduler_record(schedulers[0]) if len(schedulers) == 1 else None,
    }


def _instances(module: str, name: str) -> "list[Any]":
    kind = getattr(sys.modules.get(f"distributed.{module}"), name, None)
    return list(kind._instances) if kind else []


def _text(name: object) -> str:
    return str(name)[:MAX_NAME_LENGTH].encode(errors="replace").decode()


def _is_dasks(frame: "FrameType") -> bool:
    return "/distributed/" in frame.f_code.co_filename


def _module_of(value: object) -> str:
    package, _, module = str(type(value).__module__).partition(".")
    return module if package == "distributed" else ""


def _thread_record(
    tid: int, frames: "list[FrameType]", workers: "list[Any]"
) -> "dict[str, Any] | None":
    """Return None for a thread that runs neither a task nor the user's program."""
    runners = [f for f in frames if _is_dasks(f) and "active_threads" in f.f_code.co_varnames]
    key = runners[-1].f_locals.get("key") if runners else None
    programs = [f for f in frames if not _is_dasks(f) and "/lib/python3" not in _outside(f)]
    is_loop = any(frame.f_code.co_name == "_run_once" for frame in frames)
    if key is None and (is_loop or not programs):
        return None
    seceded = [task.key for worker in workers for task in worker.state.long_running]
    selves = (frame.f_locals.get("self") for frame in frames[:8] if _is_dasks(frame))
    awaited: list[Any] = [value for value in selves if _module_of(value) in NAMED_OBJECTS]
    locks = [v for _, v in named_objects(programs) if _module_of(v) in ("lock", "semaphore")]
    # A Lock had a flag of its own before it became a Semaphore, in 2024.9.
    held = [v for v in locks if vars(v).get("_leases") or vars(v).get("_locked") is True]
    return {
        "tid": tid,
        "task": None if key is None else _text(key),
        "frame": frame_record(place) if (place := program_frame(programs)) else None,
        "has_slot": key is not None and key not in seceded,
        "awaits": _text(awaited[-1].name) if awaited else None,
        "holds": sorted({_text(lock.name) for lock in held}),
    }


def _outside(frame: "FrameType") -> str:
    """Return a frame's file, or "" for an installed package other than those that Dask runs on."""
    _, found, rest = frame.f_code.co_filename.partition("-packages/")
    is_other = found and not rest.startswith(("dask/", "tornado/", "click/"))
    return "" if is_other else frame.f_code.co_filename


def _scheduler_record(scheduler: "Any") -> "dict[str, Any]":
    workers = list(scheduler.workers.values())
    # The copy's clock stands still, but the scheduler notes its own time with each measurement.
    now = scheduler.monitor.last_time
    events = [event for _, event in scheduler.get_events("all")[-MAX_EVENTS:]]
    removed = [e for e in events if isinstance(e, dict) and e.get("action") == "remove-worker"]
    unrunnable = next(iter(scheduler.unrunnable), None)
    needs = unrunnable and (unrunnable.resource_restrictions or unrunnable.worker_restrictions)
    extensions = scheduler.extensions
    leases = getattr(extensions.get("semaphores"), "leases", {})
    taken = [name for name, its in leases.items() if its]
    taken += getattr(extensions.get("locks"), "ids", ())
    return {
        "workers": len(workers),
        "paused": sum(worker.status.name == "paused" for worker in workers),
        "silent": sum(now - worker.last_seen > SILENT_SECONDS for worker in workers),
        "lost": sum(not event.get("expected") for event in removed),
        "assigned": sum(len(worker.processing) for worker in workers),
        "queued": len(scheduler.queued),
        "unrunnable": len(scheduler.unrunnable),
        "needs": _text(needs) if needs else None,
        "taken_locks": [_text(name) for name in taken[:MAX_LOCKS]],
    }
