"""Ranks that look still, but whose messages move."""

from hangscope.analysis.job import fabric
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import HELD, IN_CALL, ProcessState, Status
from hangscope.model.capture import Node, Socket

BULK_BYTES = 64 << 10  # more than a helper thread's heartbeats


def mark_shared_memory(node: Node, processes: list[ProcessState]) -> None:
    """A changed page counts against all who use it, unless ranks that visibly work use it too."""
    if not node.shared_activity:
        return
    by_pid = {state.pid: state for state in processes if state.rank is not None}
    active = {pid for pid, state in by_pid.items() if state.status not in HELD}
    for pids in node.shared_activity:
        is_explained = not active.isdisjoint(pids)
        for state in filter(None, map(by_pid.get, pids)):
            state.near_traffic = True
            if not is_explained and state.lead.thread.was_awake and _traffic_is_progress(state):
                state.status = Status.COMMUNICATING


def mark_connections(launch: Launch) -> None:
    """A rank whose connections to other ranks carried data is communicating."""
    for state in launch.ranks_where(_has_traffic):
        moved = sum(
            file.tcp.moved
            for file in state.process.files
            if file.tcp and file.tcp.moved and _may_lead_to_rank(launch, state, file.tcp)
        )
        least = 0 if state.lead.thread.was_awake else BULK_BYTES
        if moved > least and _traffic_is_progress(state):
            launch.change_status(state, Status.COMMUNICATING)


def discount_foreign_traffic(launch: Launch) -> None:
    """Lifts the doubt of a busy fabric, where what keeps it busy cannot be the launch's data."""
    ranks = launch.ranks.values()
    if not any(fabric.BUSY in state.doubts for state in ranks) or launch.unseen != launch.gone:
        return
    live = [state for state in ranks if state.status != Status.ENDED]
    if not launch.duplicates and fabric.traffic_is_foreign(live, launch.size):
        for state in ranks:
            state.doubts = tuple(doubt for doubt in state.doubts if doubt != fabric.BUSY)
        launch.forget_classes()


def _has_traffic(state: ProcessState) -> bool:
    return any(file.tcp and file.tcp.moved for file in state.model.files)


def _traffic_is_progress(state: ProcessState) -> bool:
    """Start-up chatters while it waits, and a rank outside any call is judged by what it does."""
    may_communicate = state.status in (*IN_CALL, Status.UNKNOWN, Status.COMPUTING)
    return may_communicate and state.lead.meaning.kind != "startup"


def _may_lead_to_rank(launch: Launch, state: ProcessState, socket: Socket) -> bool:
    """Output forwarded to a launcher, or sent to a logging service, is no progress."""
    peer = launch.peer_of(state, socket)
    return peer.rank is not None if peer else bool(launch.unseen)
