"""The rows of a report for what runs inside a process, such as the tasks of an event loop."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from hangscope.analysis.diagnosis import Group
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.sites import place
from hangscope.analysis.runtimes.runtime import TaskRow
from hangscope.model.capture import Frame

MAX_ROWS = 8
MAX_NAME_LENGTH = 24


def task_rows(tasks: Iterable[TaskRow]) -> Iterator[tuple[Group, list[Vertex], Frame | None]]:
    """Yield each row with its vertices and its line. Tasks that wait alike share a row."""
    rows: dict[Hashable, list[TaskRow]] = defaultdict(list)
    for task in tasks:
        rows[task.noun, task.doing, task.frame, task.waiting_for].append(task)
    for alike in list(rows.values())[:MAX_ROWS]:
        first = alike[0]
        name = first.name[:MAX_NAME_LENGTH]
        who = f"{first.noun} {name}" if len(alike) == 1 else f"{len(alike)} {first.noun}s"
        status = "ended" if first.doing == "failed" else "blocked"
        row = Group("", 0, status, first.doing, place(first.frame), first.waiting_for, False)
        row.who = who
        yield row, [task.vertex for task in alike if task.vertex is not None], first.frame
