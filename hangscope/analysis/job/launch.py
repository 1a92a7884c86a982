"""The ranks of one launch, and the processes around them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hangscope.analysis.job.classes import RankClasses
from hangscope.analysis.job.sites import Site
from hangscope.analysis.job.states import ProcessState, Status
from hangscope.logs.lines import Line
from hangscope.model.capture import Capture, Node, Socket
from hangscope.model.folding import EquivalentRanks, outlined_nodes
from hangscope.model.ranksets import unfold, without
from hangscope.model.roles import WRAPPERS

_SLURM_STEPS = ("step ", "slurm.pmix")  # how the names of launches by srun begin


@dataclass
class Launch:
    capture: Capture
    lines: list[Line]
    name: str = ""
    ranks: dict[int, ProcessState] = field(default_factory=dict)
    duplicates: list[ProcessState] = field(default_factory=list)
    others: list[ProcessState] = field(default_factory=list)  # launchers, wrappers and children
    stated_size: int | None = None  # where a runtime knows better than the launcher
    departed: frozenset[int] = frozenset()  # left in good order; `ranks` has stand-ins for them

    def add_rank(self, rank: int, state: ProcessState) -> None:
        if self.ranks.setdefault(rank, state) is not state:
            self.duplicates.append(state)

    def with_ranks(self, states: Iterable[ProcessState]) -> "Launch":
        """A copy that has these ranks in place of its own."""
        copy = Launch(self.capture, self.lines, self.name, stated_size=self.stated_size)
        copy.duplicates, copy.others = list(self.duplicates), list(self.others)
        for state in sorted(states, key=lambda state: state.rank or 0):
            copy.add_rank(state.rank or 0, state)
        return copy

    @cached_property
    def classes(self) -> RankClasses:
        return RankClasses(self.ranks.values())

    def forget_classes(self) -> None:
        """After a change to the state of a rank."""
        vars(self).pop("classes", None)

    def change_status(self, state: ProcessState, status: Status) -> None:
        state.status = status
        self.forget_classes()

    @cached_property
    def equivalents(self) -> list[list[ProcessState]]:
        """The ranks that have one model, and their leads one site. Most questions about every rank
        need only be asked of the first of each."""
        found: dict[EquivalentRanks, list[ProcessState]] = defaultdict(list)
        for state in self.ranks.values():
            found[state.equivalents].append(state)
        return list(found.values())

    @cached_property
    def representatives(self) -> list[ProcessState]:
        """One rank for each set of equivalent ranks."""
        return [equivalents[0] for equivalents in self.equivalents]

    @property
    def sites(self) -> set[Site]:
        """Of the ranks' leads."""
        return {state.lead.site for state in self.representatives}

    def ranks_where(self, holds: Callable[[ProcessState], object]) -> list[ProcessState]:
        """In order. `holds` must give the same for equivalent ranks."""
        found = [
            state
            for equivalents in self.equivalents
            if holds(equivalents[0])
            for state in equivalents
        ]
        return sorted(found, key=lambda state: state.rank or 0)

    def processes_where(self, holds: Callable[[ProcessState], object]) -> list[ProcessState]:
        """Likewise, with the processes that are no ranks."""
        return [*self.ranks_where(holds), *filter(holds, (*self.duplicates, *self.others))]

    @cached_property
    def nodes(self) -> Sequence[Node]:
        """With models in place of their processes."""
        return outlined_nodes(self.capture)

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
        claims: Counter[int | None] = Counter()
        for equivalents in self.equivalents:
            claims[equivalents[0].model.world_size or equivalents[0].model.library_size] += len(
                equivalents
            )
        claimed = self.stated_size or next((size for size, _ in claims.most_common() if size), 0)
        return max(claimed, max(self.ranks, default=-1) + 1)

    @cached_property
    def everyone(self) -> frozenset[int]:
        """Saved stacks may be those of any few ranks, with no word of how many there were."""
        records = (state.model for state in self.representatives)
        if self.capture.is_saved and not any(p.world_size or p.library_size for p in records):
            return frozenset(self.ranks)
        # The very set that a communicator of all ranks unfolds to, which saves a copy.
        return unfold(f"0-{self.size - 1}") if self.size else frozenset()

    @cached_property
    def unseen(self) -> frozenset[int]:
        return frozenset() if len(self.ranks) == self.size else without(self.everyone, self.ranks)

    @cached_property
    def gone(self) -> frozenset[int]:
        """The unseen ranks, if we looked where they would be."""
        return self.unseen if self.unseen and self._looked_for_unseen() else frozenset()

    @cached_property
    def launchers(self) -> list[ProcessState]:
        return [state for state in self.others if state.process.role == "launcher"]

    @property
    def step(self) -> str | None:
        steps = {s.model.step for s in self.representatives if s.rank not in self.departed}
        return steps.pop() if len(steps) == 1 else None

    def ranks_that_are(self, *statuses: Status) -> frozenset[int]:
        return self.classes.ranks_that_are(statuses)

    def states_of(self, ranks: Iterable[int]) -> list[ProcessState]:
        """Of those that were seen, in order."""
        return list(filter(None, map(self.ranks.get, sorted(ranks))))

    def process_with_pid(self, host: str, pid: int) -> ProcessState | None:
        if host not in self._by_pid:
            self._by_pid[host] = {state.pid: state for state in reversed(self.by_host[host])}
        return self._by_pid[host].get(pid)

    @cached_property
    def _by_pid(self) -> dict[str, dict[int, ProcessState]]:
        return {}

    def children(self, parent: ProcessState) -> list[ProcessState]:
        beside = self.by_host[parent.node.host]
        return [state for state in beside if state.parent == parent.pid]

    def ancestors(self, state: ProcessState) -> list[ProcessState]:
        """Returns those that were captured, the parent first."""
        line = [state]
        while (
            parent := self.process_with_pid(state.node.host, line[-1].parent)
        ) and parent not in line:
            line.append(parent)
        return line[1:]

    def rank_above(self, state: ProcessState) -> ProcessState | None:
        return next((above for above in self.ancestors(state) if above.rank is not None), None)

    def program_above(self, state: ProcessState) -> ProcessState | None:
        """Returns the nearest ancestor that is neither a launcher nor a script."""
        programs = (above for above in self.ancestors(state) if above.model.role != "launcher")
        return next((p for p in programs if not WRAPPERS.fullmatch(p.model.name)), None)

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
        for node in self.nodes:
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
        listed = {node.host for node in self.nodes if node.complete and not node.newcomers}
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
        placed = {state.node.host: state.model.local_size or 0 for state in self.representatives}
        with_launcher = {launcher.node.host for launcher in self.launchers}
        if with_launcher.issuperset(placed) and sum(placed.values()) == self.size:
            return True
        has_emptied_node = bool(with_launcher - placed.keys())
        return bool(job.scheduler) and with_launcher.issuperset(job.hosts) and has_emptied_node
