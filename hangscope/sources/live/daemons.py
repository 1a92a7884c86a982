"""Finding the job's daemons that carry no mark of it, such as those started over SSH."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from hangscope.hosts import fold_hosts
from hangscope.model.verbose import log
from hangscope.model.wire import Daemon, Selector
from hangscope.sources.live.fanout import Peer


def with_missed_daemons(selector: Selector, peers: Iterable[Peer]) -> Selector | None:
    """Return a selector that adds the daemons connected to the job's launchers, at any remove.

    Return None where no daemon was missed."""
    if selector.step is not None:
        return None
    daemons = [(peer.host, daemon) for peer in peers for daemon in peer.daemons]
    unselected: dict[tuple[str, str], list[tuple[str, Daemon]]] = defaultdict(list)
    for host, daemon in daemons:
        for near, far in () if daemon.is_selected else daemon.connections:
            # Every node has these addresses, so two such ends may belong to two connections.
            if near.rpartition(":")[0] != far.rpartition(":")[0]:
                unselected[near, far].append((host, daemon))

    missed: dict[str, set[int]] = defaultdict(set)
    pending = [(host, daemon) for host, daemon in daemons if daemon.is_selected]
    while pending:
        for near, far in pending.pop()[1].connections:
            for host, daemon in unselected.pop((far, near), ()):
                if daemon.pid not in missed[host]:
                    missed[host].add(daemon.pid)
                    pending.append((host, daemon))
    if not missed:
        return None
    log.debug("daemons on %s are connected to the job's launcher", fold_hosts(missed))
    added = {host: sorted(pids.union(selector.pids.get(host, ()))) for host, pids in missed.items()}
    return replace(selector, pids=selector.pids | added)
