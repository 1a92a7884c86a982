"""The lines of NCCL's watchdog as the records that the Flight Recorder would have given."""

from hangscope.model.capture import GroupHistory, IssuedCall, TorchState
from hangscope.model.flight_recorder import DEFAULT_GROUP, Group
from hangscope.model.recording.tables import Tables
from hangscope.sources.text.records import TimedOutWork

_FUNCTIONS = {
    "ALLREDUCE": "all_reduce",
    "ALLREDUCE_COALESCED": "all_reduce_coalesced",
    "ALLGATHER": "all_gather",
    "_ALLGATHER_BASE": "all_gather_into_tensor",
    "_REDUCE_SCATTER_BASE": "reduce_scatter_tensor",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all_single",
    "COALESCED": "all_coalesced",
}


def torch_state(work: list[TimedOutWork], rank: int, tables: Tables) -> TorchState:
    """Versions before 2.2 name no group, and are taken to speak of the default one."""
    histories = []
    for order, entry in enumerate(work):
        name = entry.group or "0"
        group = Group(name, DEFAULT_GROUP if name == "0" else entry.description)
        index = tables.index(tables.node.communicators, group.communicator)
        calls = (_call(entry, entry.operation, order),) if entry.operation else ()
        histories.append(GroupHistory(index, "nccl", entry.last_enqueued or entry.sequence, calls))
    return TorchState(rank, groups=tuple(histories))


def _call(entry: TimedOutWork, operation: str, order: int) -> IssuedCall:
    function = _FUNCTIONS.get(operation, operation.lower().strip("_"))
    sequence = None if function in ("send", "recv") else entry.sequence
    return IssuedCall(f"dist.{function}", order, sequence, elements=entry.elements)
