"""What a scan says. `--json` prints these records, so keys may be added but not removed."""

from msgspec import Struct

from hangscope.analysis.diagnosis import Verdict

SCHEMA = 1
WORST_FIRST: tuple[Verdict, ...] = ("hung", "stalled", "failed", "unknown", "progressing")


class ScannedJob(Struct):
    id: str
    user: str
    name: str
    verdict: Verdict
    summary: str  # the cause, or why the job could not be judged
    signature: str | None = None
    culprits: str = ""
    nodes: int | None = None
    elapsed_seconds: int | None = None
    since_seconds: int | None = None  # an estimate of how long it has stood still
    node_hours_lost: float | None = None
    captured: bool = False  # or else only probed
    remedy: str | None = None  # for a job that could not be looked at


class Scan(Struct):
    schema: int
    taken: str  # ISO 8601
    seconds: float
    jobs: list[ScannedJob]  # the worst first


def worst_first(jobs: list[ScannedJob]) -> list[ScannedJob]:
    """Return the jobs by verdict, and then by what they have cost."""
    return sorted(
        jobs,
        key=lambda job: (
            WORST_FIRST.index(job.verdict),
            -(job.node_hours_lost or 0),
            job.signature is None,
        ),
    )
