"""The wait graph at a size that fits a screen: ranks in the same state are one group."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache

from hangscope.analysis.activity import Member, Status
from hangscope.analysis.diagnosis import Edge, Group
from hangscope.analysis.mpi_waits import FINALIZE, Collective
from hangscope.analysis.sites import place
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex, Waitpoint, ranks_in
from hangscope.analysis.wording import listed, name_ranks, operation_text
from hangscope.model.capture import Operation
from hangscope.model.ranksets import fold

MAX_SINGLED_OUT = 4  # culprits that wait for messages get a row each, up to this many
MAX_HELPERS = 12
_TRANSPARENT = ("collective", "anyone", "caller")


class Grouping:
    def __init__(self, situation: Situation, culprits: frozenset[int]) -> None:
        self._situation, self._graph = situation, situation.graph
        self.awaited_ranks = cache(self._awaited_ranks)
        self.groups: list[Group] = []
        self.index: dict[Vertex, int] = {}
        alike: dict[Hashable, list[Member]] = defaultdict(list)
        for rank, member in situation.world.ranks.items():
            alike[self._key(rank, member, culprits)].append(member)
        for members in sorted(
            alike.values(), key=lambda ms: (ms[0].rank not in culprits, ms[0].rank)
        ):
            ranks = [member.rank or 0 for member in members]
            lead, status = members[0].lead, members[0].status
            doing = lead.call.name if lead.call and status != Status.STOPPED else lead.doing
            waiting_for = self._waiting_for(members)
            group = Group(
                fold(ranks),
                len(ranks),
                status,
                doing,
                place(lead.site.location),
                waiting_for,
                ranks[0] in culprits,
            )
            self._add(group, ranks)
        self._add_unseen(culprits)
        self._add_helpers()

    def waits_for(self, rank: int) -> str | None:
        if self._situation.world.ranks[rank].status == Status.UNKNOWN:
            return None
        targets = list(self._graph.targets(rank))
        if len(targets) == 1 and isinstance(targets[0], Waitpoint):
            ranks, folded = self.awaited_ranks(targets[0])
            # A wildcard's candidates include the waiter; removing it for each of many is quadratic.
            return fold(ranks - {rank}) if rank in ranks and len(ranks) < 1024 else folded
        return fold(self._ranks_behind(targets))

    def edges(self) -> list[Edge]:
        @cache
        def ends(vertex: Vertex) -> set[tuple[int, bool, bool]]:
            found = set()
            for target, inferred in self._graph.edges(vertex):
                # A collective needs all its absent members; only the proof makes do with one.
                is_choice = (
                    vertex in self._graph.any_of and vertex not in self._situation.mpi.collectives
                )
                any_of = is_choice and len(self._graph.targets(vertex)) > 1
                if target in self.index:
                    found.add((self.index[target], inferred, any_of))
                elif isinstance(target, Waitpoint) and target.kind in _TRANSPARENT:
                    found |= {(to, i or inferred, a or any_of) for to, i, a in ends(target)}
            return found

        edges = {
            (group, *end)
            for vertex, group in self.index.items()
            if vertex in self._graph.graph
            for end in (ends.__wrapped__ if isinstance(vertex, int) else ends)(vertex)
        }
        return [Edge(*edge) for edge in sorted(edges)]

    def _add(self, group: Group, vertices: Sequence[Vertex]) -> None:
        self.index.update(dict.fromkeys(vertices, len(self.groups)))
        self.groups.append(group)

    def _key(self, rank: int, member: Member, culprits: frozenset[int]) -> Hashable:
        is_culprit = rank in culprits
        if is_culprit and len(culprits) <= MAX_SINGLED_OUT and rank in self._situation.mpi.messages:
            return rank
        targets = self._graph.targets(rank)
        collective = next(
            (t for t in targets if isinstance(t, Waitpoint) and t.kind == "collective"), None
        )
        return is_culprit, member.status, member.lead.doing, member.lead.site.location, collective

    def _add_unseen(self, culprits: frozenset[int]) -> None:
        world = self._situation.world
        for ranks in filter(None, (world.unseen & culprits, world.unseen - culprits)):
            status = "gone" if world.gone or world.finalised else "not captured"
            self._add(
                Group(fold(ranks), len(ranks), status, status, "", "", ranks <= culprits),
                list(ranks),
            )

    def _add_helpers(self) -> None:
        """Locks, pipes, threads and other processes, those of one group with one label as one."""
        kernel, rank_groups = self._situation.kernel, len(self.groups)
        known: dict[Hashable, int] = {}
        for vertex in self._graph.graph:
            if not isinstance(vertex, Waitpoint) or vertex.kind in _TRANSPARENT:
                continue
            if vertex.label in known:
                self.index[vertex] = known[vertex.label]
            elif len(self.groups) < rank_groups + MAX_HELPERS:
                _, strand = kernel.strands.get(vertex, (None, None))
                where = f"{strand.doing} {place(strand.site.location)}".strip() if strand else ""
                known[vertex.label] = len(self.groups)
                self._add(Group("", 0, vertex.kind, vertex.label, where, "", False), [vertex])

    def _ranks_behind(self, targets: Sequence[Vertex]) -> set[int]:
        ranks = set(ranks_in(targets))
        for target in targets:
            if isinstance(target, Waitpoint):
                ranks |= self.awaited_ranks(target)[0]
        return ranks

    def _awaited_ranks(self, point: Waitpoint) -> tuple[frozenset[int], str]:
        """The nearest ranks, through whatever lies between."""
        seen: set[Vertex] = {point}
        pending = [point]
        while pending:
            fresh = set(self._graph.targets(pending.pop())) - seen
            seen |= fresh
            pending += [vertex for vertex in fresh if isinstance(vertex, Waitpoint)]
        return ranks_in(seen), fold(ranks_in(seen))

    def _waiting_for(self, members: list[Member]) -> str:
        first, situation = members[0], self._situation
        if first.status == Status.COMMUNICATING:
            return "(making progress)"
        if first.rank in situation.mpi.messages:
            return self._messages(members)
        targets = [t for t in self._graph.targets(first.rank) if isinstance(t, Waitpoint)]
        if not targets:
            return ""
        ranks = self._ranks_behind(targets)
        if isinstance(key := targets[0].key, Collective):
            if not ranks:
                return "nobody: all have arrived"
            return name_ranks(ranks) + ("" if key.name == FINALIZE else f" to call {key.name}")
        holders = ranks - {first.rank}
        return listed(t.label for t in targets) + (f" ({name_ranks(holders)})" if holders else "")

    def _messages(self, members: list[Member]) -> str:
        mpi = self._situation.mpi
        waiters = [mpi.messages[m.rank] for m in members if m.rank in mpi.messages]
        if len(waiters) == 1:
            operations = mpi.unmatched(waiters[0])
            known = [op for op in operations if op.peer is not None] or operations
            return listed(map(operation_text, known), "; ") or "nobody: its partner is there"
        size = self._situation.world.size
        awaited = [
            (waiter.member.rank or 0, op)
            for waiter in waiters
            for op in waiter.operations()
            if op.peer is not None
        ] or [(0, waiters[0].operations()[0])]
        kinds, tags, peers = (
            {getattr(op, f) for _, op in awaited} for f in ("kind", "tag", "peer")
        )
        steps = {(op.peer - rank) % size if isinstance(op.peer, int) else 0 for rank, op in awaited}
        peer = None
        if len(peers) > 1:
            step = steps.pop()
            near = f"rank+{step}" if 2 * step <= size else f"rank-{size - step}"
            peer = name_ranks(ranks_in(peers)) if steps or not step else f"each one's {near}"
        if len(kinds) > 1:
            return f"messages to and from {peer or f'rank {next(iter(peers))}'}"
        tag = tags.pop() if len(tags) == 1 else None
        return operation_text(Operation(kinds.pop(), next(iter(peers)), tag), peer)
