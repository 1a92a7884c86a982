"""A capture from logs alone, for a job that is gone."""

import os
import time
from collections.abc import Collection

from hangscope.errors import HangscopeError
from hangscope.model.capture import Capture, Gap, Job, Log
from hangscope.model.logfile import HEAD_BYTES, TAIL_BYTES, decode, read_log
from hangscope.model.loglines import strip_escapes

SCAN_SECONDS = 30
CHUNK_BYTES = 8 << 20
CONTEXT_BYTES = 1000


def capture_finished_job(job: Job) -> Capture:
    paths = [path for path in job.outputs if os.path.isfile(path) and os.access(path, os.R_OK)]
    if not paths:
        raise HangscopeError(
            f"Job {job.id} has ended ({job.state}), and its output was not found.",
            "Give the output to `hangscope analyze FILE`. "
            "To catch the next hang unattended, launch with `hangscope run -- ...`.",
        )
    return Capture(job, logs=[read_log(path) for path in paths])


def capture_log(path: str) -> Capture:
    try:
        log = read_log(path)
    except OSError as error:
        raise HangscopeError(
            f"Cannot read {path}: {error.strerror or error}.", "Give a bundle or a job's log file."
        ) from None
    return Capture(Job(os.path.basename(log.path), outputs=[log.path]), logs=[log])


def search_between_ends(capture: Capture, phrases: Collection[str]) -> None:
    """Adds to each long log the first place, between its ends, where each phrase stands."""
    end = time.monotonic() + SCAN_SECONDS
    for log in capture.logs:
        if log.size > HEAD_BYTES + TAIL_BYTES and not _search(log, phrases, end):
            what = f"the middle of {log.path} was not searched to its end"
            capture.gaps.append(
                Gap("", what, "Cut out the part around the failure, and analyze that.")
            )


def _search(log: Log, phrases: Collection[str], end: float) -> bool:
    wanted = {phrase.lower().encode() for phrase in phrases}
    excerpts, overlap = [], b""
    try:
        with open(log.path, "rb") as file:
            while wanted and time.monotonic() < end and (chunk := file.read(CHUNK_BYTES)):
                data, overlap = overlap + chunk, chunk[-CONTEXT_BYTES:]
                if b"\x1b" in data:
                    data = strip_escapes(decode(data)).encode()
                lowered = data.lower()
                places = {phrase: lowered.find(phrase) for phrase in wanted}
                wanted = {phrase for phrase, at in places.items() if at < 0}
                for at in sorted(at for at in places.values() if at >= 0):
                    start = max(0, at - CONTEXT_BYTES, data.rfind(b"\n", 0, at) + 1)
                    lines = data[start : at + CONTEXT_BYTES]
                    excerpts.append(decode(lines.rpartition(b"\n")[0] or lines))
    except OSError:
        return False
    log.middle = "\n".join(excerpts)
    return time.monotonic() < end
