"""One world with its wait graph: all that the facts are computed from."""

from functools import cached_property

from hangscope.analysis.activity import (
    HELD,
    WORKING,
    Member,
    Status,
    is_working_for_user,
    may_act_for_user,
)
from hangscope.analysis.kernel_waits import KernelWaits
from hangscope.analysis.mpi_waits import FINALIZE, MpiWaits, Waiter, is_startup
from hangscope.analysis.traffic import mark_traffic
from hangscope.analysis.waitgraph import Vertex, WaitGraph, Waitpoint, ranks_in
from hangscope.analysis.world import World


class Situation:
    def __init__(self, world: World) -> None:
        self.world = world
        self.watched = world.capture.window > 0
        for member in world.members:
            if self.watched and not member.node.window and member.status != Status.ENDED:
                member.status = Status.UNKNOWN
        mark_traffic(world)
        self._build()
        # Beside traffic, stillness is believed only of ranks that could not have caused it.
        doubtful = [
            member
            for rank, member in world.ranks.items()
            if member.near_traffic
            and member.status in (Status.WAITING, Status.POLLING)
            and rank not in self.stuck_if_patient
            and not (member.lead.call and is_startup(member.lead.call.name))
        ]
        for member in doubtful:
            member.status = Status.COMMUNICATING
        if doubtful:
            self._build()
        cores = self.graph.cores(self.stuck_if_patient)
        self.cores = sorted(cores, key=lambda core: min(ranks_in(core), default=0))

    def ranks_that_are(self, *statuses: Status) -> frozenset[int]:
        return frozenset(rank for rank, m in self.world.ranks.items() if m.status in statuses)

    @cached_property
    def held(self) -> frozenset[int]:
        return self.ranks_that_are(*HELD)

    @cached_property
    def working(self) -> frozenset[int]:
        return self.ranks_that_are(*WORKING)

    @cached_property
    def awaited(self) -> set[Vertex]:
        """All that some rank waits for, directly or not."""
        graph = self.graph
        return graph.reach(target for rank in self.held for target in graph.targets(rank))

    def _build(self) -> None:
        self.graph = WaitGraph()
        self.kernel = KernelWaits(self.world, self.graph)
        self.unsure: set[Vertex] = set()  # of whom it cannot be proved that they wait for ever
        self._waiters: list[Waiter] = []
        self.graph.gone.update(self.world.gone)
        for rank, member in self.world.ranks.items():
            if member.status == Status.BLOCKED or _is_on_disk(member):
                self.kernel.add(rank, member, member.lead)
            elif member.status in (Status.WAITING, Status.POLLING):
                self._add_caller(rank, member)
        self.mpi = MpiWaits(self.world, self.graph, self._waiters)
        self.unsure |= self.mpi.unsure
        self.graph.may_give_up |= self.unsure
        self.stuck = self.graph.stuck()
        self.stuck_if_patient = self.graph.stuck(self.unsure) if self.unsure else self.stuck

    def _add_caller(self, rank: int, member: Member) -> None:
        strands = [member.lead]
        # Once a rank is in MPI_Finalize, none of its threads may call MPI.
        is_alone = member.process.thread_multiple is False or member.lead.doing == FINALIZE
        if not is_alone and len(member.process.threads) > 1:
            others = [s for s in member.strands() if s is not member.lead and s.site.location]
            if any(map(is_working_for_user, others)):
                member.status = Status.COMPUTING
                return
            strands += [other for other in others if other.call and other.thread.call]
            if any(map(may_act_for_user, others)):
                self.unsure.add(rank)
        if any(strand.status == Status.POLLING for strand in strands):
            self.unsure.add(rank)
        vertices: list[Vertex] = [rank]
        if len(strands) > 1:
            tids = [strand.thread.tid for strand in strands]
            vertices = [
                Waitpoint("caller", (rank, tid), f"thread {tid} of rank {rank}") for tid in tids
            ]
            self.graph.wait(rank, vertices, any_of=True)
        for vertex, strand in zip(vertices, strands, strict=True):
            if strand.call:
                self._waiters.append(Waiter(vertex, member, strand, strand.call))


def _is_on_disk(member: Member) -> bool:
    thread = member.lead.thread
    return member.status in HELD and thread.state == "D" and not thread.wakeups
