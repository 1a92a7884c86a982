"""What moved between two captures of one job."""

import math
from datetime import datetime

from hangscope.analysis.diagnosis import Change, Comparison
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.pace.readings import Earlier, Key, Movements, number_in
from hangscope.analysis.runtimes.registry import analysed_launches
from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture
from hangscope.model.ranksets import fold

MAX_CHANGES = 16
_AGAIN = "Give two bundles that `attach` wrote for the same running job, or analyze each by itself."


def seconds_between(first: Capture, second: Capture) -> float:
    """Return the time from the end of one capture to the end of the other.

    Raise HangscopeError unless they are live captures of one job."""
    if first.is_saved or second.is_saved:
        raise HangscopeError("One of these bundles holds saved files, and no live job.", _AGAIN)
    if first.job.scheduler != second.job.scheduler or first.job.id != second.job.id:
        jobs = f"{first.job.id} and {second.job.id}"
        raise HangscopeError(f"These bundles are of different jobs, {jobs}.", _AGAIN)
    if not (seconds := _end_of(second) - _end_of(first)):
        raise HangscopeError("These bundles hold the same capture.", _AGAIN)
    return seconds


def earlier_launches(earlier: Capture, later: Capture) -> list[Earlier]:
    seconds = seconds_between(earlier, later)
    return [Earlier(analysis.launch, seconds) for analysis, _ in analysed_launches(earlier)]


def is_same_launch(first: Launch, second: Launch) -> bool:
    """Return whether the ranks that both have are the same processes, and there are such."""
    both = [
        (state, second.ranks[rank]) for rank, state in first.ranks.items() if rank in second.ranks
    ]
    return bool(both) and all((a.node.host, a.pid) == (b.node.host, b.pid) for a, b in both)


def comparison_of(movements: Movements) -> Comparison:
    """Raise HangscopeError if the earlier capture has none of the launch's ranks."""
    if not (earlier := movements.earlier):
        cause = "These bundles have no rank in common, so the job may have begun another launch."
        raise HangscopeError(cause, _AGAIN)
    launch, seconds = movements.program.launch, earlier.seconds
    pairs = [(state, earlier.launch.ranks.get(rank)) for rank, state in launch.ranks.items()]
    moved = {now.rank or 0 for now, then in pairs if then and _place(now) != _place(then)}
    changed: dict[Key, tuple[str, str, list[int]]] = {}
    for movement in movements.of(launch.ranks.values()):
        for key, after in movement.last.values.items():
            if (before := movement.first.values.get(key, after)) != after:
                changed.setdefault(key, (before, after, []))[2].append(movement.state.rank or 0)
                moved.add(movement.state.rank or 0)
    steering = {
        (v.function, v.name) for v in (*movements.program.tested, *movements.program.counters)
    }
    changes = [
        Change(name, function, fold(ranks), before, after, _rate(before, after, seconds))
        for ((_, function), name), (before, after, ranks) in changed.items()
    ]
    changes.sort(key=lambda change: (change.function, change.name) not in steering)
    sizes = {log.path: log.size for log in earlier.launch.capture.logs}
    added = [log.size - sizes[log.path] for log in launch.capture.logs if log.path in sizes]
    files = (file for node in launch.nodes for file in node.data_files if file.is_open)
    return Comparison(
        seconds=round(seconds, 1),
        moved_ranks=fold(moved),
        still_ranks=fold({now.rank or 0 for now, then in pairs if then} - moved),
        changes=changes[:MAX_CHANGES],
        output_bytes=max(0, sum(added)) if added else None,
        data_file=next((file.path for file in files if file.age_seconds < seconds - 1), None),
    )


def _place(state: ProcessState) -> list[tuple[str | None, int | None]]:
    return [(frame.function, frame.line) for frame in state.lead.site.path]


def _rate(before: str, after: str, seconds: float) -> float | None:
    rate = (number_in(after) - number_in(before)) / seconds
    return float(f"{rate:.3g}") if math.isfinite(rate) else None


def _end_of(capture: Capture) -> float:
    try:
        began = datetime.fromisoformat(capture.taken).timestamp()
    except (ValueError, OverflowError, OSError):
        raise HangscopeError(
            "One of these bundles does not say when it was taken.", _AGAIN
        ) from None
    return began + (capture.seconds or capture.window)
