"""The ranks of one launch, and the processes around them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from hangscope.analysis.activity import Member, Status, judge_process
from hangscope.analysis.logtext import Line
from hangscope.model.capture import MAX_RANKS, Call, Capture, Frame, Node, Process, Socket, Thread
from hangscope.model.roles import WRAPPERS

_DEATH = re.compile(r"srun: error|slurmstepd.*error|oom[-_]kill|Traceback \(most|Signal:")


@dataclass
class World:
    capture: Capture
    lines: list[Line]
    ranks: dict[int, Member] = field(default_factory=dict)
    duplicates: list[Member] = field(default_factory=list)
    others: list[Member] = field(default_factory=list)  # launchers, wrappers and children

    finalised: frozenset[int] = frozenset()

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
        return self.unseen if self.unseen and self._looked_everywhere() else frozenset()

    def recall_finalised_ranks(self) -> None:
        """Under `srun --mpi=pmix`, Open MPI's ranks can leave MPI_Finalize before others enter it.
        Where srun reports no death, those that are gone stand in it for the analysis."""
        first = next(iter(self.ranks.values()), None)
        if not first or not self.gone or not (first.process.world or "").startswith("slurm.pmix"):
            return
        died = any(_DEATH.search(line.text) for line in self.lines)
        if died or not self.capture.logs or any(m.process.state == "Z" for m in self.others):
            return
        self.finalised, self.gone = self.gone, frozenset()
        if all(member.status == Status.WAITING for member in self.ranks.values()):
            node = Node("", self.capture.window, stacks=[(Frame("(exited)", module="exited"),)])
            process = Process(
                0, role="rank", threads=[Thread(0, stack=0, call=Call("MPI_Finalize"))]
            )
            self.ranks |= {rank: judge_process(node, process, rank) for rank in self.finalised}
            self.unseen = frozenset()

    @cached_property
    def launchers(self) -> list[Member]:
        return [member for member in self.others if member.process.role == "launcher"]

    @property
    def step(self) -> str | None:
        steps = {member.process.step for member in self.ranks.values() if member.process.pid}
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


def worlds_of(capture: Capture, lines: list[Line]) -> list[World]:
    """Always at least one, which may have no ranks."""
    worlds: dict[str | None, World] = {}
    others = []
    stand_in = _stand_in_rank(capture)
    for node in capture.nodes:
        for process in node.processes:
            rank = 0 if process is stand_in else process.rank if process.role == "rank" else None
            member = judge_process(node, process, rank)
            if rank is None:
                others.append(member)
                continue
            world = worlds.get(process.world) or worlds.setdefault(
                process.world, World(capture, lines)
            )
            if world.ranks.setdefault(rank, member) is not member:
                world.duplicates.append(member)
    for key, world in worlds.items():
        world.ranks = dict(sorted(world.ranks.items()))
        world.others = [member for member in others if member.process.world in (None, key)]
        world.recall_finalised_ranks()
    return list(worlds.values()) or [World(capture, lines, others=others)]


def _claimed_size(member: Member) -> int | None:
    library, stated = member.process.library, member.environment().get("WORLD_SIZE", "")
    if library and library.vendor == "PyTorch" and stated.isdecimal() and len(stated) < 8:
        return min(int(stated), MAX_RANKS)
    return member.process.world_size or member.process.library_size


def _stand_in_rank(capture: Capture) -> Process | None:
    """A lone program with no launcher is rank 0 of 1."""
    if len(capture.nodes) != 1 or len(capture.job.hosts) > 1:
        return None
    node: Node = capture.nodes[0]
    if any(process.role != "other" for process in node.processes):
        return None
    programs = {p.pid: p for p in node.processes if p.library} or {
        p.pid: p
        for p in node.processes
        if not WRAPPERS.fullmatch(p.name) and not capture.job.scheduler
    }
    topmost = [process for process in programs.values() if process.parent not in programs]
    return topmost[0] if len(topmost) == 1 else None
