"""Light probes, which tell whether ranks have exchanged messages since the probe before."""

from enum import Enum, auto
from typing import NamedTuple

from hangscope.model.wire import RankTraffic, Request
from hangscope.sources.live import programs
from hangscope.sources.live.daemons import with_missed_daemons
from hangscope.sources.live.fanout import run_once
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.transports.registry import TransportChoice, routes_to


class Traffic(Enum):
    NONE = auto()
    SOME = auto()
    ALL = auto()  # every rank took part


class Totals(NamedTuple):
    by_rank: dict[tuple[str, int], tuple[int | None, int]]  # by host and pid
    complete: bool

    def traffic_since(self, earlier: "Totals") -> Traffic:
        """A rank that is new has come from somewhere, which is progress too."""
        moved = [totals != earlier.by_rank.get(rank) for rank, totals in self.by_rank.items()]
        if not any(moved):
            return Traffic.NONE
        return Traffic.ALL if all(moved) and self.complete else Traffic.SOME


def probe(target: Target, transport: TransportChoice, seconds: float) -> Totals:
    request = Request(target.uid, target.selector, 0, seconds / 4, light=True)
    routes = routes_to(target, transport)
    peers = run_once(routes, programs.collectors(request), seconds)
    if wider := with_missed_daemons(target.selector, peers):
        request.selector = wider
        peers = run_once(routes, programs.collectors(request), seconds)
    return totals_of({peer.host: peer.traffic for peer in peers})


def totals_of(traffic: dict[str, list[RankTraffic]]) -> Totals:
    """Bytes count only between two ranks: output that goes to a launcher is no progress."""
    ranks = {(host, totals.pid): totals for host, found in traffic.items() for totals in found}
    ends = {(local, remote) for totals in ranks.values() for local, remote, _ in totals.connections}

    def carried(totals: RankTraffic) -> int:
        return sum(count for local, remote, count in totals.connections if (remote, local) in ends)

    size = max((totals.world_size or 0 for totals in ranks.values()), default=0)
    by_rank = {rank: (totals.shared, carried(totals)) for rank, totals in ranks.items()}
    return Totals(by_rank, complete=len(ranks) >= size)
