"""When to probe, when to look, and when a job has stalled. Times are passed in, never read."""

from typing import NamedTuple

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.guard.traffic_probe import Totals, Traffic
from hangscope.model.calls import meaning_of

MAX_BACKOFF_SECONDS = 120
BACKOFF_SHARE = 0.25  # of the time for which the job has been well
# Start-up and some locks make traffic while they hang, so no job goes unseen for ever.
UNSEEN_PERIODS, MIN_UNSEEN_SECONDS = 6, 300


class Picture(NamedTuple):
    """What stays the same for as long as one stall lasts."""

    verdict: str
    processes: frozenset[tuple[str, int]]
    cause: tuple[str, str] | None
    waits: frozenset[tuple[int, object]]


def picture_of(diagnosis: Diagnosis) -> Picture | None:
    if diagnosis.verdict not in ("hung", "stalled", "unknown"):
        return None
    ranks = diagnosis.ranks
    cause = next(((f.signature, f.culprits) for f in diagnosis.findings if not f.note), None)
    waits = frozenset((rank.rank, rank.location) for rank in ranks if rank.status == "waiting")
    return Picture(diagnosis.verdict, frozenset((r.host, r.pid or 0) for r in ranks), cause, waits)


class Stalls:
    def __init__(self, stall: float, now: float) -> None:
        self._stall = stall
        self._began = self._quiet_since = self._probed = self._looked = now
        self._totals = Totals({}, complete=False)
        self._suspect: Picture | None = None
        self._reported: Picture | None = None
        self._starting_up = False

    @property
    def next_probe(self) -> float:
        return self._probed + self._period() / 2

    def postpone(self, now: float) -> None:
        """A probe that fails or is left out is not due again at once."""
        self._probed = now

    def add_probe(self, totals: Totals, now: float) -> None:
        traffic, self._totals = totals.traffic_since(self._totals), totals
        self._probed = now
        if self._starting_up or traffic == Traffic.NONE:
            return
        self._suspect = None
        if traffic == Traffic.ALL:
            self._quiet_since = now
            if self._reported and self._reported.verdict != "hung":
                self._reported = None

    def wants_look(self, now: float) -> bool:
        """With no stack, a probe cannot tell computing from spinning."""
        period = self._period()
        unseen = max(UNSEEN_PERIODS * period, MIN_UNSEEN_SECONDS)
        return now - self._quiet_since >= period or now - self._looked >= unseen

    def begin_look(self, now: float) -> None:
        """One that fails is not due again at once."""
        self._quiet_since = self._looked = now

    def add_look(self, diagnosis: Diagnosis, now: float) -> bool:
        """Whether it shows a stall. `hung` is proof, but a wait that may end must have lasted."""
        self.begin_look(now)
        picture = picture_of(diagnosis)
        earlier, self._suspect = self._suspect, picture
        if not picture:
            self._starting_up = False
            if diagnosis.verdict == "progressing":
                self._reported = None
            return False
        calls = {rank.call.name for rank in diagnosis.ranks if rank.call}
        self._starting_up = any(meaning_of(call).kind == "startup" for call in calls)
        return picture.verdict == "hung" or picture == earlier

    def is_new(self, diagnosis: Diagnosis) -> bool:
        """False for a stall that was reported already. From now on, this one is."""
        picture, known = picture_of(diagnosis), self._reported
        if picture and known:
            is_same_hang = known.verdict == "hung" and picture.processes == known.processes
            if is_same_hang or picture == known:
                return False
        self._reported = picture
        return True

    def _period(self) -> float:
        """A short --stall is kept to at first. Later it would cost a long job too much."""
        if self._suspect and not self._reported:
            return self._stall
        backoff = BACKOFF_SHARE * (self._quiet_since - self._began)
        return max(self._stall, min(backoff, MAX_BACKOFF_SECONDS))
