"""Ranks that look still, but whose messages move."""

from hangscope.analysis import torch
from hangscope.analysis.activity import HELD, Member, Status
from hangscope.analysis.world import World
from hangscope.model.capture import Socket
from hangscope.model.mpi_names import STARTUP

BULK_BYTES = 64 << 10  # more than a helper thread's heartbeats


def mark_traffic(world: World) -> None:
    for members in world.by_host.values():
        _mark_shared_memory(members)
    for member in world.ranks.values():
        moved = sum(
            file.tcp.moved
            for file in member.process.files
            if file.tcp and file.tcp.moved and _may_be_rank(world, member, file.tcp)
        )
        if moved > (0 if member.lead.thread.was_awake else BULK_BYTES):
            _mark_moving(member)


def _mark_shared_memory(members: list[Member]) -> None:
    """A changed page counts against all who use it, unless ranks that visibly work use it too."""
    by_pid = {member.process.pid: member for member in members if member.rank is not None}
    active = {pid for pid, member in by_pid.items() if member.status not in HELD}
    for pids in members[0].node.shared_activity or ():
        explained = not active.isdisjoint(pids)
        for member in filter(None, map(by_pid.get, pids)):
            member.near_traffic = True
            if not explained and member.lead.thread.was_awake:
                _mark_moving(member)


def _mark_moving(member: Member) -> None:
    call = member.lead.call
    # Start-up chatters while it waits, and a rank outside any call is judged by what it does.
    if call and (call.name in STARTUP or call.name == torch.RENDEZVOUS):
        return
    if member.status in (Status.WAITING, Status.POLLING, Status.UNKNOWN, Status.COMPUTING):
        member.status = Status.COMMUNICATING


def _may_be_rank(world: World, member: Member, socket: Socket) -> bool:
    """Output forwarded to a launcher, or sent to a logging service, is no progress."""
    peer = world.peer_of(member, socket)
    return peer.rank is not None if peer else bool(world.unseen)
