"""Whether what a rank waits for could be crossing an RDMA fabric, which no process's counters see.

docs/clusters.md gives the argument.
"""

import re

from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState, Status
from hangscope.model.capture import Call, Process

NOISE_PACKETS = 1000  # a second, as is the next
BULK_PACKETS = 100_000
SLOWEST_BYTES = 16 << 20  # that a working fabric carries for one rank in a second
MIN_WINDOW = 1.0
_FABRIC_DEVICE = re.compile(r"/dev/(infiniband/|cxi|hfi|ipath|kgni|bxi|tofu)")
_OTHER_DEVICE = re.compile(r"/dev/(null|zero|u?random|tty|pt[sm]|nvidia|kfd|dri/|xpmem|knem|gdr)")
_HAS_COUNTS_BY_MEMBER = re.compile(r"(v|w|Reduce_scatter)$")

BUSY = Doubt("the fabric carries traffic on the node, which may be the awaited data")
UNWATCHED = Doubt("the fabric has no counters that could be read, and may carry the awaited data")


def fabric_doubt(state: ProcessState) -> Doubt | None:
    """For a process in a communication call, from its own node alone."""
    node = state.node
    if node.fabric_packets > NOISE_PACKETS * node.window:
        is_unconcerned = node.fabric_watched is not None and _has_no_fabric(state.model)
        if not is_unconcerned:
            return BUSY
    if node.fabric_watched is False:
        devices = (file.target for file in state.model.files if file.kind == "device")
        return UNWATCHED if any(map(_FABRIC_DEVICE.match, devices)) else None
    return None


def traffic_is_foreign(ranks: list[ProcessState], size: int) -> bool:
    """Whether all that these ranks had sent must have arrived during the window.

    They are all the live ranks of a launch of `size`."""
    return all(_has_sent_nothing_new(state) and _has_little_open(state, size) for state in ranks)


def _has_no_fabric(process: Process) -> bool:
    """A process keeps its adapter's device open for as long as it uses the adapter."""
    devices = (file.target for file in process.files if file.kind == "device")
    is_listed = 0 < process.file_count <= len(process.files)
    return is_listed and all(map(_OTHER_DEVICE.match, devices))


def _has_sent_nothing_new(state: ProcessState) -> bool:
    node, thread = state.node, state.lead.thread
    is_calm = node.fabric_watched and node.fabric_packets <= BULK_PACKETS * node.window
    only_waits = state.status == Status.WAITING and thread.stayed_in_call and thread.seen_waiting
    is_only_caller = not any(other.call for other in state.others)
    return bool(is_calm and only_waits and is_only_caller and node.window >= MIN_WINDOW)


def _has_little_open(state: ProcessState, size: int) -> bool:
    node, call, library = state.node, state.lead.call, library_of(state)
    if not call or not library.is_read or library.windows:
        return False
    sizes = [operation.size for operation in library.posted]
    sizes += _sizes_of(call, state, size)
    return None not in sizes and sum(filter(None, sizes)) <= SLOWEST_BYTES * node.window


def _sizes_of(call: Call, state: ProcessState, members: int) -> list[int | None]:
    """No less than what the call moves to and from this rank. None stands for what was not read."""
    meaning = state.lead.meaning
    if call.operations:
        return [None if op.peer is None else op.size for op in call.operations]
    if meaning.leaving:
        return []
    if meaning.kind != "collective" or meaning.file_io or not state.lead.group.members:
        return [None]
    if call.name == "MPI_Barrier":
        return []
    shares = (*(call.sends or ()), *(call.receives or ()))
    sizes: list[int | None] = [share.size * (share.last - share.first + 1) for share in shares]
    if call.sends is None or call.receives is None:
        # One count stands for the side that was not read, unless each member has its own.
        is_even = not _HAS_COUNTS_BY_MEMBER.search(call.name)
        sizes.append(call.size * members if call.size is not None and is_even else None)
    return sizes
