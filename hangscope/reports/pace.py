"""The rows of a report that say how fast a job goes, or since when it has stood still."""

import os
from collections.abc import Iterator

from hangscope.analysis.diagnosis import Change, Comparison, Diagnosis, JobSummary, Since
from hangscope.analysis.job.wording import duration_text, plural, size_text
from hangscope.analysis.program.variables import short_value
from hangscope.reports.groups import ranks_label
from hangscope.reports.text import one_line

WORTH_SAYING_SECONDS = 60
MAX_CHANGES = 3
MAX_NAME_WIDTH = 40


def pace_rows(diagnosis: Diagnosis) -> list[tuple[str, list[str]]]:
    """Return each label with its lines."""
    rows = []
    if rate := diagnosis.rate:
        counter = f"{one_line(rate.name, MAX_NAME_WIDTH)} {_number(rate.value)}"
        speed = f"at {rate.per_second:,g} a second, in the loop at {one_line(rate.loop, 60)}"
        rows.append(("Rate", [f"{counter}, {speed}"]))
    if comparison := diagnosis.comparison:
        rows.append((f"In {duration_text(round(comparison.seconds))}", [*_changes(comparison)]))
    since = diagnosis.since
    if since and (diagnosis.job.cpus or is_long(since)):
        rows.append(("Since", since_lines(since, diagnosis.job)))
    return rows


def is_long(since: Since | None) -> bool:
    """Return whether a job has stood still for long enough to cost a line of a full screen."""
    return bool(since and (since.seconds or 0) >= WORTH_SAYING_SECONDS)


def since_lines(since: Since, job: JobSummary) -> list[str]:
    nodes = f"{job.nodes} {plural('node', job.nodes)}"
    cpus = f" and {job.cpus} {plural('CPU', job.cpus)}" if job.cpus else ""
    owner = f"{one_line(job.user, MAX_NAME_WIDTH)}'s job" if job.user else "the job"
    held = f"{owner} has had {nodes}{cpus} for {duration_text(job.elapsed_seconds or 0)}"
    if since.seconds is None:
        return ["not known, since the job writes to no file that was found", held]
    signs = []
    if since.output_age_seconds is not None:
        signs.append(f"output ({duration_text(since.output_age_seconds)})")
    if since.data_file and since.data_age_seconds is not None:
        name = one_line(os.path.basename(since.data_file), MAX_NAME_WIDTH)
        signs.append(f"write to {name} ({duration_text(since.data_age_seconds)})")
    return [
        f"about {duration_text(since.seconds)}, an estimate from the last {' and '.join(signs)}",
        f"{held}; {hours_text(since.node_hours_lost or 0)} node hours lost",
    ]


def hours_text(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.1f}"


def _changes(comparison: Comparison) -> Iterator[str]:
    if comparison.moved_ranks:
        yield f"{ranks_label(comparison.moved_ranks)} moved"
    if comparison.still_ranks:
        yield f"{ranks_label(comparison.still_ranks)} showed the same line and values"
    yield from map(_change_text, comparison.changes[:MAX_CHANGES])
    if comparison.output_bytes is not None:
        added = comparison.output_bytes
        yield f"the output grew by {size_text(added)}" if added else "the output did not grow"
    if comparison.data_file:
        yield f"{one_line(os.path.basename(comparison.data_file), MAX_NAME_WIDTH)} was written"


def _change_text(change: Change) -> str:
    went = f"went from {_number(change.before)} to {_number(change.after)}"
    return f"{one_line(change.name, MAX_NAME_WIDTH)} {went}"


def _number(value: str) -> str:
    is_whole = value.isascii() and value.isdecimal() and len(value) <= 20
    return f"{int(value):,}" if is_whole else one_line(short_value(value), 30)
