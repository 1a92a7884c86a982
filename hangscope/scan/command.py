"""A whole scan, from the scheduler's list to each job's line."""

import importlib
import time
from datetime import datetime
from functools import partial

from hangscope.analysis.rules.signatures import Signature
from hangscope.scan.examining import PROBE_SECONDS, examine
from hangscope.scan.listing import jobs_to_scan
from hangscope.scan.pool import Limits, examine_all
from hangscope.scan.results import SCHEMA, Scan, worst_first
from hangscope.sources.live.fanout import OnProgress
from hangscope.sources.live.schedulers.base import Scheduler
from hangscope.sources.live.session import DEFAULT_DEADLINE, Options
from hangscope.sources.live.transports.registry import TransportChoice

ANALYSIS_SECONDS = 30  # for one job, with the scheduler's answers


def scan_jobs(
    scheduler: Scheduler,
    *,
    user: str | None,
    partition: str | None,
    window: float,
    deadline: float,
    at_once: int,
    transport: TransportChoice,
    signatures: list[Signature],
    on_progress: OnProgress | None = None,
) -> Scan:
    taken, began = datetime.now().astimezone().isoformat(timespec="seconds"), time.monotonic()
    jobs = jobs_to_scan(scheduler, user, partition)
    importlib.import_module("hangscope.analysis.diagnose")  # once, and not in each job's process
    options = Options(window, min(DEFAULT_DEADLINE, deadline / 2), transport)
    job_seconds = 2 * PROBE_SECONDS + window + options.deadline + ANALYSIS_SECONDS
    limits = Limits(at_once, job_seconds, began + deadline - time.monotonic())
    judge = partial(examine, scheduler, options=options, signatures=signatures)
    lines = examine_all(jobs, judge, limits, on_progress)
    return Scan(SCHEMA, taken, round(time.monotonic() - began, 1), worst_first(lines))
