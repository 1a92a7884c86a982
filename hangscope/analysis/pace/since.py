"""Since when a job has stood still, as far as the times of its files can tell."""

from hangscope.analysis.diagnosis import Since, Verdict
from hangscope.model.capture import Capture, DataFile
from hangscope.model.folding import outlined_nodes

CAPTURE_SECONDS = 1  # beyond the window, in which a file counts as written during the capture


def elapsed_seconds(capture: Capture) -> int | None:
    """Return the job's age by its scheduler, or else that of its topmost process."""
    if capture.job.elapsed_seconds is not None or capture.is_saved:
        return capture.job.elapsed_seconds
    # Parents are listed first. An outline lacks the ages of most other processes.
    tops = (node.processes[0] for node in outlined_nodes(capture) if node.processes)
    return max((process.age_seconds for process in tops), default=None)


def since_when(capture: Capture, verdict: Verdict) -> Since | None:
    """Return the estimate for a live job that is hung or stalled."""
    elapsed = elapsed_seconds(capture)
    if verdict not in ("hung", "stalled") or capture.is_saved or elapsed is None:
        return None
    outputs = (log.age_seconds for log in capture.logs if log.age_seconds is not None)
    output_age, file = min(outputs, default=None), _last_data_file(capture)
    data_age = file.age_seconds if file else None
    ages = [age for age in (output_age, data_age) if age is not None]
    seconds = min(*ages, elapsed) if ages else None
    return Since(
        seconds=seconds,
        output_age_seconds=output_age,
        data_file=file.path if file else None,
        data_age_seconds=data_age,
        node_hours_lost=None if seconds is None else round(node_count(capture) * seconds / 3600, 3),
    )


def node_count(capture: Capture) -> int:
    return len(capture.job.hosts) or len(capture.nodes)


def _last_data_file(capture: Capture) -> DataFile | None:
    """A closed file that was written while the job stood still belongs to another job."""
    files = (
        file
        for node in outlined_nodes(capture)
        for file in node.data_files
        if file.is_open or file.age_seconds > node.window + CAPTURE_SECONDS
    )
    return min(files, key=lambda file: file.age_seconds, default=None)
