"""The ranks of one launch, and the processes around them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from hangscope.analysis.activity import Member
from hangscope.model.capture import MAX_RANKS, Capture, Socket
from hangscope.model.loglines import Line


@dataclass
class World:
    capture: Capture
    lines: list[Line]
    ranks: dict[int, Member] = field(default_factory=dict)
    duplicates: list[Member] = field(default_factory=list)
    others: list[Member] = field(default_factory=list)  # launchers, wrappers and children
    finalised: frozenset[int] = frozenset()  # left through MPI_Finalize; see launches.py

    @cached_property
    def members(self) -> list[Member]:
        return [*self.ranks.values(), *self.duplicates, *self.others]

    @cached_property
    def by_host(self) -> dict[str, list[Member]]:
        hosts = defaultdict(list)
        for member in self.members:
            hosts[member.node.host].append(member)
        return hosts

    @cached_property
    def size(self) -> int:
        claims = Counter(_claimed_size(member) for member in self.ranks.values())
        claimed = next((size for size, _ in claims.most_common() if size), 0)
        return max(claimed, max(self.ranks, default=-1) + 1)

    @cached_property
    def everyone(self) -> frozenset[int]:
        return frozenset(range(self.size))

    @cached_property
    def unseen(self) -> frozenset[int]:
        return self.everyone - self.ranks.keys()

    @cached_property
    def gone(self) -> frozenset[int]:
        """The unseen ranks, if we looked everywhere that they could be."""
        missing = self.unseen - self.finalised
        return missing if missing and self._looked_everywhere() else frozenset()

    @cached_property
    def launchers(self) -> list[Member]:
        return [member for member in self.others if member.process.role == "launcher"]

    @property
    def step(self) -> str | None:
        steps = {m.process.step for rank, m in self.ranks.items() if rank not in self.finalised}
        return steps.pop() if len(steps) == 1 else None

    def member_with_pid(self, host: str, pid: int) -> Member | None:
        return next((m for m in self.by_host[host] if m.process.pid == pid), None)

    def children(self, parent: Member) -> list[Member]:
        return [m for m in self.by_host[parent.node.host] if m.process.parent == parent.process.pid]

    def peer_of(self, member: Member, socket: Socket) -> Member | None:
        """The process of the job at the other end of a connection."""
        owners = self._connections.get((socket.remote, socket.local), [])
        # Loopback and bridge addresses are the same on every node; a forked child shares sockets.
        return min(owners, key=lambda m: (m.node is not member.node, m.rank is None), default=None)

    def hosts_with_address(self, endpoint: str) -> list[str]:
        address = endpoint.rpartition(":")[0]
        return [
            node.host
            for node in self.capture.nodes
            for interface in (node.machine.interfaces if node.machine else ())
            if any(found.partition("/")[0] == address for found in interface.addresses)
        ]

    @cached_property
    def _connections(self) -> dict[tuple[str, str], list[Member]]:
        owners = defaultdict(list)
        for member in self.members:
            for file in member.process.files:
                if file.tcp and file.tcp.state != "LISTEN":
                    owners[file.tcp.local, file.tcp.remote].append(member)
        return owners

    def _looked_everywhere(self) -> bool:
        capture = self.capture
        reached = {node.host for node in capture.nodes if node.complete and not node.newcomers}
        if not reached.issuperset(capture.job.hosts):
            return False
        if capture.job.scheduler:
            return True
        # Without a scheduler, the launchers on the nodes we saw must account for every rank.
        placed = {m.node.host: m.process.local_size or 0 for m in self.ranks.values()}
        with_launcher = {launcher.node.host for launcher in self.launchers}
        return with_launcher.issuperset(placed) and sum(placed.values()) == self.size


def _claimed_size(member: Member) -> int | None:
    library, stated = member.process.library, member.environment().get("WORLD_SIZE", "")
    if library and library.vendor == "PyTorch" and stated.isdecimal() and len(stated) < 8:
        return min(int(stated), MAX_RANKS)
    return member.process.world_size or member.process.library_size
