"""Judging one job of a scan: by two cheap probes if they show it well, or else by a capture."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

from hangscope.analysis.diagnosis import Verdict
from hangscope.analysis.rules.signatures import Signature
from hangscope.attachment import diagnose
from hangscope.guard.traffic_probe import Traffic, probe
from hangscope.scan.results import ScannedJob
from hangscope.sources.live.schedulers.base import ListedJob, Scheduler, Target
from hangscope.sources.live.session import Options, capture_job
from hangscope.sources.live.targets import target_of_job

PROBE_SECONDS, BETWEEN_PROBES_SECONDS = 10, 1
STAT_SECONDS = 2
SILENT_SECONDS = 600


def examine(
    scheduler: Scheduler, listed: ListedJob, options: Options, signatures: list[Signature]
) -> ScannedJob:
    """Raise HangscopeError for a job that cannot be looked at."""
    target = target_of_job(listed.id, scheduler)
    elapsed = None if target.start_time is None else max(0, int(time.time() - target.start_time))

    def judged(verdict: Verdict, summary: str) -> ScannedJob:
        return ScannedJob(
            *listed, verdict, summary, nodes=len(target.job.hosts), elapsed_seconds=elapsed
        )

    if target.phase != "running":
        return judged("unknown", f"It no longer runs ({target.job.state})")
    if not _is_silent(target, elapsed) and _do_all_ranks_communicate(target, options):
        return judged("progressing", "All its ranks exchange messages")
    diagnosis = diagnose(capture_job(target, options), signatures)
    job = judged(diagnosis.verdict, diagnosis.summary)
    job.captured, job.elapsed_seconds = True, diagnosis.job.elapsed_seconds
    if answer := next((f for f in diagnosis.findings if f.title == diagnosis.summary), None):
        job.signature, job.culprits = answer.signature, answer.culprits
    if since := diagnosis.since:
        job.since_seconds, job.node_hours_lost = since.seconds, since.node_hours_lost
    if diagnosis.verdict == "unknown" and diagnosis.gaps:
        job.remedy = diagnosis.gaps[0].remedy
    return job


def _is_silent(target: Target, elapsed: int | None) -> bool:
    """Return whether a job has written no output for ten minutes, or for half of its life.

    Messages also pass in a livelock, and in some hangs at start-up."""
    pool = ThreadPoolExecutor()  # which is not waited for, since a filesystem may hang
    times, _ = wait(
        [pool.submit(os.path.getmtime, path) for path in target.job.outputs], STAT_SECONDS
    )
    last = max((found.result() for found in times if not found.exception()), default=None)
    limit = SILENT_SECONDS if elapsed is None else min(SILENT_SECONDS, elapsed / 2)
    return last is not None and time.time() - last > limit


def _do_all_ranks_communicate(target: Target, options: Options) -> bool:
    first = probe(target, options.transport, PROBE_SECONDS)
    if not first.by_rank or not first.complete:
        return False
    time.sleep(BETWEEN_PROBES_SECONDS)
    return probe(target, options.transport, PROBE_SECONDS).traffic_since(first) == Traffic.ALL
