"""Runs in the copy of a process's interpreter, under the rules of python/question.py.

It tells which threads of each thread pool wait for tasks that lie in the pool's own queue.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..python.object_question import frames_by_tid
    from ..python.question import is_in

MAX_QUEUED = 20_000


def thread_pools() -> "list[dict[str, Any]]":
    queues: dict[int, Any] = {}
    members: dict[int, dict[int, list[FrameType]]] = {}
    sizes: dict[int, int] = {}
    for tid, frames in frames_by_tid().items():
        for frame in frames[-6:]:
            if is_in(frame, "/concurrent/futures/thread.py", "_worker"):
                queue, executor = frame.f_locals["work_queue"], frame.f_locals["executor_reference"]
                sizes[id(queue)] = getattr(executor(), "_max_workers", 0)
            elif is_in(frame, "/multiprocessing/pool.py", "worker"):
                queue = frame.f_locals["inqueue"]
            else:
                continue
            if hasattr(queue, "get_nowait"):  # unlike the queue of a pool of processes
                queues[id(queue)] = queue
                members.setdefault(id(queue), {})[tid] = frames
    return [_pool_record(queues[key], members[key], sizes.get(key)) for key in queues]


def _pool_record(
    queue: "Any", threads: "dict[int, list[FrameType]]", size: "int | None"
) -> "dict[str, Any]":
    count = queue.qsize()
    # Emptying the queue is the only way to look into it, and changes nothing but the copy.
    items = [queue.get_nowait() for _ in range(min(count, MAX_QUEUED))]
    queued = {item[0] if type(item) is tuple else id(item.future) for item in items if item}
    starved = [tid for tid, frames in threads.items() if _awaits_one_of(queued, frames)]
    return {
        "size": size or len(threads),
        "threads": list(threads),
        "queued": count - items.count(None),
        "starved": starved,
    }


def _awaits_one_of(queued: "set[int]", frames: "list[FrameType]") -> bool:
    """`queued` has the ids of an executor's futures, or the numbers of a ThreadPool's jobs."""
    for frame in frames[:4] if is_in(frames[0], "/threading.py", "wait") else ():
        values = frame.f_locals
        if is_in(frame, "/concurrent/futures/_base.py", "result", "exception"):
            return id(values["self"]) in queued
        if is_in(frame, "/concurrent/futures/_base.py", "wait", "as_completed"):
            return any(id(future) in queued for future in values.get("pending", values["fs"]))
        if is_in(frame, "/multiprocessing/pool.py", "wait", "next"):
            return values["self"]._job in queued
    return False
