"""A scan as a file for the textfile collector of Prometheus's node exporter."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from hangscope.errors import HangscopeError
from hangscope.scan.results import WORST_FIRST, Scan

NEW_FILE_MODE = 0o640  # it tells of every user's jobs
Samples = list[tuple[Mapping[str, str], float]]


def check_destination(path: Path) -> None:
    """Refuse a file that cannot be written, before the scan takes its time."""
    if path.exists() and not path.is_file():
        raise _unwritable(path, "it is not a regular file")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise _unwritable(path, "its folder is missing, or closed to you")


def write_metrics(scan: Scan, path: Path) -> None:
    """Replace the file in one step, since the exporter may read it at any time.

    A file that is there already passes on its permissions and its group."""
    draft = None
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".hangscope-")
        with open(descriptor, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in metrics_of(scan))
        os.chmod(draft, NEW_FILE_MODE)
        if path.exists():
            os.chown(draft, -1, path.stat().st_gid)
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except OSError as error:
        if draft:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        raise _unwritable(path, error.strerror or str(error)) from None


def metrics_of(scan: Scan) -> Iterator[str]:
    """Yield the lines of the file. They hold no text that a job's owner has chosen."""
    # Prometheus keeps the label `job` for itself.
    jobs = [({"job_id": job.id, "user": job.user}, job) for job in scan.jobs]
    yield from _gauge(
        "jobs",
        "Running jobs with this verdict.",
        [({"verdict": v}, sum(job.verdict == v for job in scan.jobs)) for v in WORST_FIRST],
    )
    yield from _gauge(
        "job_verdict",
        "1 for the verdict and the signature that a job has.",
        [(its | {"verdict": j.verdict, "signature": j.signature or ""}, 1) for its, j in jobs],
    )
    yield from _gauge(
        "job_stuck_seconds",
        "An estimate of how long a hung or stalled job has stood still.",
        [(its, job.since_seconds) for its, job in jobs if job.since_seconds is not None],
    )
    yield from _gauge(
        "job_lost_node_seconds",
        "That time multiplied by the number of the job's nodes.",
        [(its, j.since_seconds * (j.nodes or 0)) for its, j in jobs if j.since_seconds is not None],
    )
    began = int(datetime.fromisoformat(scan.taken).timestamp())
    yield from _gauge("scan_timestamp_seconds", "When the scan began.", [({}, began)])
    yield from _gauge("scan_duration_seconds", "How long the scan took.", [({}, scan.seconds)])


def _gauge(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    yield f"# HELP hangscope_{name} {meaning}"
    yield f"# TYPE hangscope_{name} gauge"
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
        yield f"hangscope_{name}{{{pairs}}} {value}" if pairs else f"hangscope_{name} {value}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _unwritable(path: Path, reason: str) -> HangscopeError:
    return HangscopeError(
        f"Cannot write {path}: {reason}.",
        "Give --prometheus a file in a folder that you can write to.",
    )
