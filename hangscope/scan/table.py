"""A scan for a terminal, with one line for each job."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from hangscope.analysis.job.wording import duration_text, plural
from hangscope.reports.pace import hours_text
from hangscope.reports.text import one_line
from hangscope.scan.results import Scan, ScannedJob

HEADINGS = ("job", "user", "verdict", "since", "node h lost", "cause")
MAX_CELL_WIDTH, MAX_CAUSE_WIDTH = 32, 300
MAX_REMEDIES = 3
_STYLES = {"hung": "bold red", "failed": "red", "stalled": "yellow", "progressing": "green"}


def job_lines(scan: Scan) -> Iterator[Text]:
    """Yield the heading, and then each job's line, which a narrow terminal may cut."""
    rows = [HEADINGS, *map(_cells_of, scan.jobs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        *cells, cause = row
        padded = (
            (f"{cell:{width}}  ", _STYLES.get(cell, "") if heading == "verdict" else "")
            for cell, width, heading in zip(cells, widths, HEADINGS, strict=False)
        )
        yield Text.assemble(*padded, cause, style="dim" if row is HEADINGS else "")


def closing_lines(scan: Scan) -> Iterator[str]:
    counts = Counter(job.verdict for job in scan.jobs)
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    yield f"{len(scan.jobs)} {plural('job', len(scan.jobs))} in {scan.seconds:.0f} s: {verdicts}."
    if counts["hung"] or counts["stalled"]:
        lost = hours_text(sum(job.node_hours_lost or 0 for job in scan.jobs))
        yield f"About {lost} node hours are lost, estimated from the ages of the jobs' files."
        yield f"For a whole report: hangscope attach {one_line(scan.jobs[0].id, MAX_CELL_WIDTH)}"
    remedies = {job.remedy: job for job in reversed(scan.jobs) if job.remedy}
    for remedy, job in list(remedies.items())[:MAX_REMEDIES]:
        yield one_line(f"Job {job.id}: {job.summary}. {remedy}", 2 * MAX_CAUSE_WIDTH)


def _cells_of(job: ScannedJob) -> tuple[str, ...]:
    cause = f"{job.signature}: {job.summary}" if job.signature else job.summary
    return (
        one_line(job.id, MAX_CELL_WIDTH),
        one_line(job.user, MAX_CELL_WIDTH),
        job.verdict,
        "-" if job.since_seconds is None else duration_text(job.since_seconds),
        "-" if job.node_hours_lost is None else hours_text(job.node_hours_lost),
        one_line(cause, MAX_CAUSE_WIDTH),
    )
