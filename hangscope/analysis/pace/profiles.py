"""Each rank's profile, and the shares of its time that follow from it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from hangscope.analysis.diagnosis import RankSummary
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.model.capture import Interval, Profile
from hangscope.model.folding import Outline
from hangscope.model.ranksets import unfold

MAX_AFFINITY_LENGTH = 1000


@dataclass(eq=False, slots=True)
class RankProfile:
    """Its shares are those of the window, and are 0 unless it `has_shares`."""

    state: ProcessState
    profile: Profile

    @property
    def rank(self) -> int:
        return self.state.rank or 0

    @property
    def has_shares(self) -> bool:
        return len(self.profile.halves) == 2 and all(h.length > 0 for h in self.profile.halves)

    @property
    def waiting(self) -> float:
        return self.share("waiting")

    @property
    def own(self) -> float:
        """The time that its own work takes. Ranks that go in step and have the same work agree in
        this, however crowded their nodes are."""
        return self.share("own")

    @property
    def queued(self) -> float:
        return self.share("queued")

    @property
    def own_error(self) -> float:
        """The standard error of `own`, which comes from counting samples."""
        samples = max(1, sum(half.samples for half in self.profile.halves))
        return self.own * math.sqrt(
            (self.waiting + 1 / samples) / (1 + samples * (1 - self.waiting))
        )

    @property
    def affinity(self) -> str:
        return self.state.equivalents.affinities[self.state.at] or ""

    def share(self, field: str, half: int | None = None) -> float:
        """Return one field of its intervals as a share of their length."""
        halves: tuple[Interval, ...] = self.profile.halves
        halves = halves if half is None else halves[half : half + 1]
        total: int = sum(getattr(each, field) for each in halves)
        return max(0, min(1, total / max(1, sum(each.length for each in halves))))


def profiles_of(launch: Launch) -> list[RankProfile]:
    """Return those of the ranks that have one, in order."""
    by_node: dict[Outline, list[ProcessState]] = defaultdict(list)
    for equivalents in launch.equivalents:
        threads = equivalents[0].model.threads
        if threads and threads[0].profile:
            by_node[equivalents[0].outline] += equivalents
    found = []
    for outline, states in by_node.items():
        (by_place,) = outline.of_main_threads("profile")
        for state in states:
            own = state.equivalents
            profile = (
                own.model.threads[0].profile if own.is_exact else by_place[own.places[state.at]]
            )
            if profile:
                found.append(RankProfile(state, profile))
    return sorted(found, key=lambda each: each.rank)


def add_wait_shares(ranks: Iterable[RankSummary], launch: Launch) -> None:
    shares = {each.rank: round(each.waiting, 2) for each in profiles_of(launch) if each.has_shares}
    for rank in ranks if shares else ():
        rank.wait_share = shares.get(rank.rank)


def mean_share(profiles: Iterable[RankProfile], field: str, half: int | None = None) -> float:
    return fmean(each.share(field, half) for each in profiles)


def ranks_in(profiles: Iterable[RankProfile]) -> frozenset[int]:
    return frozenset(each.rank for each in profiles)


def cpus_in(affinity: str | None) -> frozenset[int]:
    """Return an empty set for a list that makes no sense."""
    try:
        return unfold(affinity) if affinity and len(affinity) < MAX_AFFINITY_LENGTH else frozenset()
    except ValueError:
        return frozenset()


def percent(share: float) -> str:
    return f"{100 * share:.0f}%"
