"""The ranks of one launch, and the processes around them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from hangscope.analysis.job.classes import RankClasses
from hangscope.analysis.job.states import ProcessState, Status
from hangscope.model.capture import Capture, Socket
from hangscope.model.loglines import Line
from hangscope.model.ranksets import unfold

_SLURM_STEPS = ("step ", "slurm.pmix")  # how the names of launches by srun begin


@dataclass
class Launch:
    capture: Capture
    lines: list[Line]
    name: str = ""
    ranks: dict[int, ProcessState] = field(default_factory=dict)
    classes: RankClasses = field(default_factory=RankClasses)
    duplicates: list[ProcessState] = field(default_factory=list)
    others: list[ProcessState] = field(default_factory=list)  # launchers, wrappers and children
    stated_size: int | None = None  # where a runtime knows better than the launcher
    departed: frozenset[int] = frozenset()  # left in good order; `ranks` has stand-ins for them

    def add_rank(self, rank: int, state: ProcessState) -> None:
        if self.ranks.setdefault(rank, state) is state:
            self.classes.add(state)
        else:
            self.duplicates.append(state)

    def with_ranks(self, states: Iterable[ProcessState]) -> "Launch":
        """A copy that has these ranks in place of its own."""
        copy = Launch(self.capture, self.lines, self.name, stated_size=self.stated_size)
        copy.duplicates, copy.others = list(self.duplicates), list(self.others)
        for state in sorted(states, key=lambda state: state.rank or 0):
            copy.add_rank(state.rank or 0, state)
        return copy

    @cached_property
    def processes(self) -> list[ProcessState]:
        return [*self.ranks.values(), *self.duplicates, *self.others]

    @cached_property
    def by_host(self) -> dict[str, list[ProcessState]]:
        hosts = defaultdict(list)
        for state in self.processes:
            hosts[state.node.host].append(state)
        return hosts

    @cached_property
    def size(self) -> int:
        records = (state.process for state in self.ranks.values())
        claims = Counter(process.world_size or process.library_size for process in records)
        claimed = self.stated_size or next((size for size, _ in claims.most_common() if size), 0)
        return max(claimed, max(self.ranks, default=-1) + 1)

    @cached_property
    def everyone(self) -> frozenset[int]:
        """Saved stacks may be those of any few ranks, with no word of how many there were."""
        records = (state.process for state in self.ranks.values())
        if self.capture.is_saved and not any(p.world_size or p.library_size for p in records):
            return frozenset(self.ranks)
        # The very set that a communicator of all ranks unfolds to, which saves a copy.
        return unfold(f"0-{self.size - 1}") if self.size else frozenset()

    @cached_property
    def unseen(self) -> frozenset[int]:
        return self.everyone - self.ranks.keys()

    @cached_property
    def gone(self) -> frozenset[int]:
        """The unseen ranks, if we looked where they would be."""
        return self.unseen if self.unseen and self._looked_for_unseen() else frozenset()

    @cached_property
    def launchers(self) -> list[ProcessState]:
        return [state for state in self.others if state.process.role == "launcher"]

    @property
    def step(self) -> str | None:
        steps = {s.process.step for rank, s in self.ranks.items() if rank not in self.departed}
        return steps.pop() if len(steps) == 1 else None

    def ranks_that_are(self, *statuses: Status) -> frozenset[int]:
        classes = (alike for alike in self.classes if alike[0].status in statuses)
        return frozenset(state.rank or 0 for alike in classes for state in alike)

    def states_of(self, ranks: Iterable[int]) -> list[ProcessState]:
        """Of those that were seen, in order."""
        return [self.ranks[rank] for rank in sorted(ranks) if rank in self.ranks]

    def process_with_pid(self, host: str, pid: int) -> ProcessState | None:
        return next((state for state in self.by_host[host] if state.process.pid == pid), None)

    def children(self, parent: ProcessState) -> list[ProcessState]:
        beside = self.by_host[parent.node.host]
        return [state for state in beside if state.process.parent == parent.process.pid]

    def peer_of(self, state: ProcessState, socket: Socket) -> ProcessState | None:
        """The process of the job at the other end of a connection."""
        owners = self._connections.get((socket.remote, socket.local), [])
        # Loopback and bridge addresses are the same on every node; a forked child shares sockets.
        return min(owners, key=lambda o: (o.node is not state.node, o.rank is None), default=None)

    def hosts_with_address(self, endpoint: str) -> list[str]:
        return self.hosts_by_address.get(endpoint.rpartition(":")[0], [])

    @cached_property
    def hosts_by_address(self) -> dict[str, list[str]]:
        hosts = defaultdict(list)
        for node in self.capture.nodes:
            for interface in node.machine.interfaces if node.machine else ():
                for address in interface.addresses:
                    hosts[address.partition("/")[0]].append(node.host)
        return hosts

    @cached_property
    def _connections(self) -> dict[tuple[str, str], list[ProcessState]]:
        owners = defaultdict(list)
        for state in self.processes:
            for file in state.process.files:
                if file.tcp and file.tcp.state != "LISTEN":
                    owners[file.tcp.local, file.tcp.remote].append(state)
        return owners

    def _looked_for_unseen(self) -> bool:
        """A rank can lie on a host, or under a parent, that we did not take for the job's."""
        job = self.capture.job
        listed = {node.host for node in self.capture.nodes if node.complete and not node.newcomers}
        if not listed.issuperset(job.hosts):
            return False
        outlived = {state.process.rank for state in self.others if state.process.role == "wrapper"}
        if self.unseen <= outlived:
            return True
        # A rank whose environment was cleared is listed, but has no number.
        if any(state.process.library and state.process.role == "other" for state in self.others):
            return False
        # Every task of a step has Slurm's variables, and lies on the job's nodes.
        if job.scheduler and self.name.startswith(_SLURM_STEPS):
            return True
        # All that a launcher starts is listed, so what it counts and we do not see is gone.
        placed = {state.node.host: state.process.local_size or 0 for state in self.ranks.values()}
        with_launcher = {launcher.node.host for launcher in self.launchers}
        if with_launcher.issuperset(placed) and sum(placed.values()) == self.size:
            return True
        has_emptied_node = bool(with_launcher - placed.keys())
        return bool(job.scheduler) and with_launcher.issuperset(job.hosts) and has_emptied_node
