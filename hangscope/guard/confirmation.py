"""What ending a job needs beyond a verdict: a second look, later, with no work in between."""

from typing import NamedTuple

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.analysis.work_between import rescuer, work_between
from hangscope.guard.stalls import picture_of
from hangscope.guard.traffic_probe import Totals, Traffic
from hangscope.model.capture import Capture
from hangscope.model.folding import outlined_nodes

MIN_APART_SECONDS, MAX_APART_SECONDS = 10, 60


class Observation(NamedTuple):
    capture: Capture
    diagnosis: Diagnosis
    traffic: Totals
    time: float


def seconds_apart(stall: float) -> float:
    return max(MIN_APART_SECONDS, min(stall, MAX_APART_SECONDS))


def objection(first: Observation, second: Observation) -> str | None:
    """Why a job that was hung at the first observation must be left to run. None if it need not."""
    if picture_of(second.diagnosis) != picture_of(first.diagnosis):
        return "a second look did not show the same hang"
    nodes = outlined_nodes(second.capture)
    if len({p.world for node in nodes for p in node.processes if p.role == "rank"}) > 1:
        return "it has other launches beside the hung one"
    return _work_since(first, second, is_hung=True) or rescuer(first.capture, second.capture)


def is_same_stall(first: Observation, second: Observation) -> bool:
    """Tells whether the same ranks wait at the same places, with no work in between."""
    earlier, later = picture_of(first.diagnosis), picture_of(second.diagnosis)
    if (
        not earlier
        or not later
        or (earlier.processes, earlier.waits) != (later.processes, later.waits)
    ):
        return False
    return not _work_since(first, second, is_hung=False)


def _work_since(first: Observation, second: Observation, is_hung: bool) -> str | None:
    if second.traffic.traffic_since(first.traffic) != Traffic.NONE:
        return "its ranks have exchanged data since the first look"
    work = work_between(first.capture, second.capture, second.time - first.time, is_hung)
    return work and f"{work} since the first look"
