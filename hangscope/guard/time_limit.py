"""When to capture ahead of the scheduler's time limit, and how often to ask for that limit."""

from hangscope.sources.live.schedulers.base import Target

LEAD_SECONDS, LEAD_SECONDS_PER_NODE = 120, 0.25
MAX_LEAD_SHARE = 0.25
MIN_POLL_SECONDS = 5
POLL_SHARE = 0.25  # of the time since the job started, or began to wait


def lead_of(target: Target) -> float:
    lead = LEAD_SECONDS + LEAD_SECONDS_PER_NODE * len(target.job.hosts)
    if target.start_time is None or target.end_time is None:
        return lead
    return min(lead, MAX_LEAD_SHARE * (target.end_time - target.start_time))


def capture_time(target: Target, captured_for: float | None) -> float | None:
    """In seconds since the epoch. `captured_for` is the end time of the capture before."""
    if target.phase != "running" or target.paused or target.end_time is None:
        return None
    # Where the end is worked out from the time used, it wavers with no extension.
    if captured_for and target.end_time < captured_for + lead_of(target) / 2:
        return None
    return target.end_time - lead_of(target)


def poll_seconds(age: float, longest: float) -> float:
    return min(max(MIN_POLL_SECONDS, POLL_SHARE * age), longest)
