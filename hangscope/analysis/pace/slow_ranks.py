"""Choosing the ranks that the others wait for, in a job that runs."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.pace.hindrances import Hindrance
from hangscope.analysis.pace.profiles import RankProfile, mean_share, ranks_in
from hangscope.model.ranksets import unfold

MIN_PROFILED_SHARE = 0.75  # of the ranks
MIN_RATIO, MIN_RATIO_IN_A_HALF = 1.3, 1.15  # of a slow rank's own time to the others'
MIN_EXCESS = 0.15  # of the window, by which the others wait longer
MIN_STANDARD_ERRORS = 4
NEAR_THE_SLOWEST = 0.55  # of the way from the usual own time to the longest


class Imbalance(NamedTuple):
    slow: list[RankProfile]
    waiting: list[RankProfile]
    hindrance: Hindrance | None  # what slows them, where it is not their own work

    @property
    def excess(self) -> float:
        """The share of the time by which the others wait longer than the slow ranks do."""
        return mean_share(self.waiting, "waiting") - mean_share(self.slow, "waiting")


def imbalance_of(
    launch: Launch, profiles: Sequence[RankProfile], hindrances: Sequence[Hindrance]
) -> Imbalance | None:
    """Ranks that only wait less than others may have had more of a crowded machine. So slow ranks
    must also have more work of their own, or be hindered in a known way."""
    profiles = [each for each in profiles if each.has_shares]
    if len(profiles) < max(2, MIN_PROFILED_SHARE * launch.size):
        return None
    hindered = {each: hindrance for hindrance in hindrances for each in hindrance.ranks}
    for slow in (_with_most_work(profiles), [each for each in profiles if each in hindered]):
        waiting = _waiting_for(slow, profiles)
        if waiting and is_linked(slow, waiting) is not False:
            is_hindered = all(each in hindered for each in slow)
            return Imbalance(slow, waiting, hindered[slow[0]] if is_hindered else None)
    return None


def is_linked(slow: Sequence[RankProfile], waiting: Sequence[RankProfile]) -> bool | None:
    """Return whether the calls of the waiting ranks involve a slow one, or None if too few of
    them were read to tell."""
    partners = [_partners_of(each.state) for each in waiting]
    slow_ranks, waiting_ranks = ranks_in(slow), ranks_in(waiting)
    read = set(filter(None, partners))
    if any(not slow_ranks.isdisjoint(ranks) for ranks in read):
        return True
    is_closed = all(partners) and all(ranks <= waiting_ranks for ranks in read)
    return False if is_closed else None


def _with_most_work(profiles: list[RankProfile]) -> list[RankProfile]:
    ordered = sorted(profiles, key=lambda each: each.own)
    usual = median(each.own for each in ordered[: (len(ordered) + 1) // 2 + (len(ordered) > 4)])
    least = usual + NEAR_THE_SLOWEST * (ordered[-1].own - usual)
    others = [each for each in profiles if each.own < least]
    if not others:
        return []
    typical = [mean_share(others, "own", half) for half in (None, 0, 1)]
    error = fmean(each.own_error for each in others) / math.sqrt(len(others))

    def stands_out(rank: RankProfile) -> bool:
        # What only one half of the window shows may be a phase, such as the writing of a file.
        lasts = all(rank.share("own", h) >= MIN_RATIO_IN_A_HALF * typical[1 + h] for h in (0, 1))
        is_sure = rank.own - typical[0] >= MIN_STANDARD_ERRORS * math.hypot(error, rank.own_error)
        return lasts and is_sure and rank.own >= MIN_RATIO * typical[0]

    return [each for each in profiles if each.own >= least and stands_out(each)]


def _waiting_for(slow: list[RankProfile], profiles: list[RankProfile]) -> list[RankProfile]:
    """Return the ranks that wait longer than the slow ones, unless they are the fewer, as a master
    of busy workers is."""
    if not slow:
        return []
    slow_ranks, least = ranks_in(slow), mean_share(slow, "waiting") + MIN_EXCESS
    others = [each for each in profiles if each.rank not in slow_ranks]
    waiting = [each for each in others if each.waiting >= least]
    if 2 * len(waiting) < len(profiles):
        return []
    excesses = (mean_share(waiting, "waiting", h) - mean_share(slow, "waiting", h) for h in (0, 1))
    return waiting if min(excesses) >= MIN_EXCESS / 2 else []


def _partners_of(state: ProcessState) -> frozenset[int] | None:
    """Return the ranks that the call which was read of a rank can wait for."""
    lead = state.lead
    peers = [operation.peer for operation in lead.operations]
    if peers and all(isinstance(peer, int) for peer in peers):
        return frozenset(peer for peer in peers if isinstance(peer, int))
    return unfold(lead.group.members) if lead.group.members else None
