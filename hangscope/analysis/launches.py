"""Sorting a capture's processes into the launches that they belong to."""

import re
from dataclasses import replace

from hangscope.analysis.activity import Member, Status, judge_process
from hangscope.analysis.world import World
from hangscope.model.capture import Call, Capture, Frame, Node, Process, Thread
from hangscope.model.loglines import Line
from hangscope.model.roles import WRAPPERS

_DEATH = re.compile(r"srun: error|slurmstepd.*error|oom[-_]kill|Traceback \(most|Signal:")


def worlds_of(capture: Capture, lines: list[Line]) -> list[World]:
    """Always at least one, which may have no ranks."""
    launches: dict[str | None, list[tuple[int, Member]]] = {}
    others = []
    lone = _lone_program(capture)
    for node in capture.nodes:
        for process in node.processes:
            rank = 0 if process is lone else process.rank if process.role == "rank" else None
            member = judge_process(node, process, rank)
            if rank is None:
                others.append(member)
            else:
                launches.setdefault(process.world, []).append((rank, member))
    worlds = []
    for key, claims in launches.items():
        world = World(capture, lines, others=[m for m in others if m.process.world in (None, key)])
        for rank, member in sorted(claims, key=lambda claim: claim[0]):
            if world.ranks.setdefault(rank, member) is not member:
                world.duplicates.append(member)
        worlds.append(_with_finalised_ranks(world) if _absent_have_finalised(world, key) else world)
    return worlds or [World(capture, lines, others=others)]


def _absent_have_finalised(world: World, launch: str | None) -> bool:
    """Under `srun --mpi=pmix`, Open MPI's ranks can leave MPI_Finalize before others enter it.
    srun would have reported a rank that ended in any other way."""
    if not (launch or "").startswith("slurm.pmix") or not world.gone or not world.capture.logs:
        return False
    is_zombie = (member.process.state == "Z" for member in world.others)
    return not any(is_zombie) and not any(_DEATH.search(line.text) for line in world.lines)


def _with_finalised_ranks(world: World) -> World:
    """To ranks that wait for them, they are as good as in MPI_Finalize still."""
    stand_ins = {}
    if all(member.status == Status.WAITING for member in world.ranks.values()):
        node = Node("", world.capture.window, stacks=[(Frame("(exited)", module="exited"),)])
        process = Process(0, role="rank", threads=[Thread(0, stack=0, call=Call("MPI_Finalize"))])
        stand_ins = {rank: judge_process(node, process, rank) for rank in world.gone}
    return replace(world, ranks=world.ranks | stand_ins, finalised=world.gone)


def _lone_program(capture: Capture) -> Process | None:
    """One with no launcher is rank 0 of 1."""
    if len(capture.nodes) != 1 or len(capture.job.hosts) > 1:
        return None
    node = capture.nodes[0]
    if any(process.role != "other" for process in node.processes):
        return None
    programs = {p.pid: p for p in node.processes if p.library} or {
        p.pid: p
        for p in node.processes
        if not WRAPPERS.fullmatch(p.name) and not capture.job.scheduler
    }
    topmost = [process for process in programs.values() if process.parent not in programs]
    return topmost[0] if len(topmost) == 1 else None
