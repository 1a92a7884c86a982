"""The light probe: counters that change with every message between ranks. It stops no thread."""

from hangscope.model.capture import Process
from hangscope.model.mpi_names import is_core_library
from hangscope.model.roles import assign_roles
from hangscope.model.selection import Candidate
from hangscope.model.wire import RankTraffic, Request

from ..deadline import each_within, within
from ..progress.shared_memory import SharedMemory
from ..target import procfs
from . import sockets


def probe_traffic(candidates: list[Candidate], request: Request) -> list[RankTraffic]:
    """The running totals of each rank on this node."""
    processes = [
        Process(c.pid, c.stat.parent, c.stat.name, command=tuple(c.command)) for c in candidates
    ]
    read = each_within(
        request.seconds, procfs.code_and_shared_mappings, [process.pid for process in processes]
    )
    mappings = {pid: [] if isinstance(found, Exception) else found for pid, found in read.items()}
    assign_roles(
        processes,
        {candidate.pid: candidate.environment for candidate in candidates},
        lambda process: any(is_core_library(mapping.path) for mapping in mappings[process.pid]),
    )
    ranks = [process for process in processes if process.role == "rank"]
    of_ranks = {rank.pid: mappings[rank.pid] for rank in ranks}
    shared = within(request.seconds, lambda: SharedMemory(of_ranks).digests())
    digests = {} if isinstance(shared, Exception) else shared
    known = sockets.tcp_sockets(of_ranks)
    traffic = sockets.tcp_traffic(of_ranks, known)

    def connections(pid: int) -> list[tuple[str, str, int]]:
        fds = procfs.numbered_entries(f"/proc/{pid}/fd")
        links = (procfs.link(f"/proc/{pid}/fd/{fd}") or "" for fd in fds)
        return [
            (known[link].local, known[link].remote, traffic[link])
            for link in links
            if link in known and link in traffic
        ]

    return [RankTraffic(r.pid, r.world_size, digests.get(r.pid), connections(r.pid)) for r in ranks]
