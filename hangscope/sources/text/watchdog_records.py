"""Turning the reports of NCCL's watchdog into the records that the Flight Recorder would give."""

from hangscope.model.capture import GroupHistory, IssuedCall, Report, TorchState
from hangscope.model.flight_recorder import DEFAULT_GROUP, Group
from hangscope.model.recording.tables import Tables

MAX_GROUPS = 64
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


def is_watchdogs(report: Report) -> bool:
    return report.event == "progress" or (report.event == "waited" and report.operation.isupper())


def torch_state(reports: list[Report], rank: int, tables: Tables) -> TorchState:
    """Build one rank's state. Versions before 2.2 name no group, and mean the default one."""
    by_group: dict[int, list[Report]] = {}
    for report in reports:
        # A rank whose number in the group is not its own is in another group than the default.
        if report.group is not None or report.member in (None, rank):
            by_group.setdefault(report.group or 0, []).append(report)
    histories = []
    for order, (number, own) in enumerate(list(by_group.items())[:MAX_GROUPS]):
        group = Group(str(number), own[-1].description if number else DEFAULT_GROUP)
        index = tables.index(tables.node.communicators, group.communicator)
        timeouts = [report for report in own if report.event == "waited"][:1]
        numbers = [n for report in own for n in (report.enqueued, report.sequence) if n is not None]
        issued = max(numbers) if numbers and max(numbers) >= 0 else None
        calls = tuple(_call(timeout, order) for timeout in timeouts)
        histories.append(GroupHistory(index, "nccl", issued, calls))
    return TorchState(rank, groups=tuple(histories))


def _call(timeout: Report, order: int) -> IssuedCall:
    function = _FUNCTIONS.get(timeout.operation, timeout.operation.lower().strip("_"))
    sequence = None if function in ("send", "recv") else timeout.sequence
    return IssuedCall(f"dist.{function}", order, sequence, elements=timeout.elements)
