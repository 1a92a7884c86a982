"""Causes of slowness that lie outside the code: ranks that want a CPU or memory, and lack it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean
from typing import Literal, NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.wording import listed, name_ranks, plural, size_text
from hangscope.analysis.pace.profiles import RankProfile, cpus_in, percent, ranks_in
from hangscope.model.capture import Neighbour, Node

Reason = Literal["throttled", "paging", "threads", "binding", "neighbours"]

STARVED_PERCENT, UNHINDERED_PERCENT = 25, 10  # of the time, spent waiting for a CPU
BUSY_PERCENT = 50  # of a CPU
THROTTLED_PERCENT = 30  # of a cgroup's periods
# Of the time in which a rank was not queued for a CPU, and of the whole window.
PAGING_SHARE, MIN_PAGING_SHARE = 0.2, 0.02
MIN_UNHINDERED_RANKS = 3
THREADS_A_CPU = 1.5


class Hindrance(NamedTuple):
    reason: Reason
    ranks: list[RankProfile]
    what: str  # a clause that names the ranks
    evidence: tuple[str, ...] = ()


def hindrances(launch: Launch, profiles: Sequence[RankProfile]) -> list[Hindrance]:
    """Return what hinders the ranks. Each rank has at most one, the most certain."""
    by_host = defaultdict(list)
    for each in profiles:
        by_host[each.state.node.host].append(each)
    unhindered = sum(map(_is_unhindered, profiles))
    cpus_of = cache(cpus_in)
    found, explained = [], set[int]()
    for host, ranks in by_host.items():
        affinities = {s.equivalents.affinities[s.at] for s in launch.by_host[host]}
        given = frozenset[int]().union(*map(cpus_of, affinities))
        candidates = (
            *_throttling(ranks[0].state.node, ranks),
            *_paging(ranks),
            *_crowding(ranks, given),
            *_neighbours(ranks, given, unhindered >= MIN_UNHINDERED_RANKS),
        )
        for hindrance in candidates:
            if explained.isdisjoint(ranks_in(hindrance.ranks)):
                explained |= ranks_in(hindrance.ranks)
                found.append(hindrance)
    return found


def _is_starved(rank: RankProfile) -> bool:
    return rank.profile.queued_percent >= STARVED_PERCENT


def _is_unhindered(rank: RankProfile) -> bool:
    """A rank that mostly sleeps would seldom wait for a CPU on any machine."""
    profile = rank.profile
    return profile.cpu_percent >= BUSY_PERCENT and profile.queued_percent < UNHINDERED_PERCENT


def _throttling(node: Node, ranks: list[RankProfile]) -> Iterator[Hindrance]:
    limit = node.throttling
    # A limit that other processes have used up says no more than that the node is crowded.
    used = sum(rank.profile.cpu_percent for rank in ranks) / 100
    if limit and limit.percent >= THROTTLED_PERCENT and used >= limit.cpus / 2:
        cpus = f"{limit.cpus:g} {'CPU' if limit.cpus == 1 else 'CPUs'}"
        what = f"a cgroup limits {name_ranks(ranks_in(ranks))} to {cpus}"
        evidence = f"on {node.host} the limit was reached in {limit.percent}% of its periods"
        yield Hindrance("throttled", ranks, what, (evidence,))


def _paging(ranks: list[RankProfile]) -> Iterator[Hindrance]:
    def share(rank: RankProfile) -> float:
        return sum(p.permille for p in rank.profile.places if p.activity == "paging") / 1000

    paging = [
        rank
        for rank in ranks
        if rank.profile.major_faults
        if share(rank) >= max(PAGING_SHARE * (1 - rank.queued), MIN_PAGING_SHARE)
    ]
    if not paging:
        return
    verb = "waits" if len(paging) == 1 else "wait"
    what = (
        f"{name_ranks(ranks_in(paging))} {verb} {percent(fmean(map(share, paging)))} of the time "
        "for memory to be read from disk"
    )
    faults = sum(rank.profile.major_faults for rank in paging)
    swapped = sum(rank.profile.swapped_bytes for rank in paging)
    source = f"{size_text(swapped)} in swap" if swapped else "nothing in swap, so from mapped files"
    yield Hindrance("paging", paging, what, (f"{faults:,} major page faults, and {source}",))


def _crowding(ranks: list[RankProfile], given: frozenset[int]) -> Iterator[Hindrance]:
    """Yield the ranks that compete with their own threads or with each other."""
    by_affinity = defaultdict(list)
    for rank in ranks:
        if rank.profile.busy_threads:
            by_affinity[rank.affinity].append(rank)
    for affinity, sharing in by_affinity.items():
        cpus, threads = cpus_in(affinity), sum(rank.profile.busy_threads for rank in sharing)
        if not cpus or threads < THREADS_A_CPU * len(cpus) or not all(map(_is_starved, sharing)):
            continue
        who, is_one = name_ranks(ranks_in(sharing)), len(sharing) == 1
        where = f"{len(cpus)} {plural('CPU', len(cpus))} ({affinity})"
        if threads >= 2 * len(sharing):
            what = f"{who} {'has' if is_one else 'have'} {threads} busy threads on {where}"
            yield Hindrance("threads", sharing, what)
        elif len(cpus) < len(given) and len(ranks) <= len(given):
            what = f"{who} are bound to the same {where}, although the job has {len(given)} there"
            yield Hindrance("binding", sharing, what)


def _neighbours(
    ranks: list[RankProfile], given: frozenset[int], are_others_unhindered: bool
) -> Iterator[Hindrance]:
    """A machine that is crowded all over hinders all ranks alike, and is no fault of the job's."""
    for rank in filter(_is_starved, ranks):
        profile, is_bound = rank.profile, len(cpus_in(rank.affinity)) < len(given)
        neighbours = [
            neighbour
            for neighbour in profile.neighbours
            if (is_bound and neighbour.is_bound)
            or (are_others_unhindered and (is_bound or all(map(_is_starved, ranks))))
        ]
        if 2 * sum(neighbour.cpu_percent for neighbour in neighbours) > max(1, profile.cpu_percent):
            got = profile.cpu_percent / max(1, profile.cpu_percent + profile.queued_percent)
            what = (
                f"rank {rank.rank} gets {percent(got)} of the CPU time that it asks for, "
                f"because other processes run on CPU {rank.affinity} of {rank.state.node.host}"
            )
            beside = f"beside rank {rank.rank}: {listed(map(_neighbour_text, neighbours))}"
            yield Hindrance("neighbours", [rank], what, (beside,))


def _neighbour_text(neighbour: Neighbour) -> str:
    who = f"{neighbour.name} (pid {neighbour.pid})" if neighbour.pid else "another user's process"
    return f"{who} at {neighbour.cpu_percent}% of a CPU"
