"""Joining what a thread's stack shows with what its process's groups have outstanding."""

from msgspec.structs import replace

from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status
from hangscope.analysis.job.traffic import BULK_BYTES
from hangscope.analysis.job.ways_out import OTHER_THREAD
from hangscope.analysis.runtimes.torch.histories import histories_of, size_of, unfinished
from hangscope.model.capture import Call, IssuedCall, Operation, PendingCollective
from hangscope.model.frames.device_calls import device_call, is_device_call

_CALLBACK = Doubt("torch could call back into the program, for a collective or a remote call")
_OUTSIDE_THE_RECORDER = ("dist.init_process_group", "dist.new_group", "dist.destroy_process_group")

Outstanding = list[tuple[int, IssuedCall]]  # each with its group's communicator; oldest first


def bind_calls(launch: Launch) -> None:
    """Fills in each rank's call, and corrects its status. The classes must be made anew."""
    states = list(launch.ranks.values())
    for state in states:
        _review_status(state)
    in_torch = [state for state in states if _is_in_torch(state)]
    outstanding = {state: _outstanding(state) for state in in_torch}
    # A rank that is placed by its stack alone may be in the very collective that others wait in.
    is_exact = all(outstanding[state] for state in in_torch if _needs_the_recorder(state))
    for state in in_torch:
        _bind(state, outstanding[state] if is_exact else [])


def waits_for_device(state: ProcessState) -> bool:
    lead = state.lead
    recorded = lead.thread.call or lead.call
    return bool(recorded and is_device_call(recorded.name)) or bool(device_call(lead.site.native))


def _is_in_torch(state: ProcessState) -> bool:
    call = state.lead.call
    if not call or call.name in _OUTSIDE_THE_RECORDER:
        return False
    return call.name.startswith(("dist.", "DDP ", "Work.")) or is_device_call(call.name)


def _needs_the_recorder(state: ProcessState) -> bool:
    read = state.lead.thread.torch_call
    is_message = state.lead.meaning.names_one_message or bool(read and read.operations)
    is_collective = state.lead.meaning.is_collective
    may_be_collective = is_collective or (state.lead.doing == "Work.wait" and not is_message)
    return state.status in IN_CALL and may_be_collective


def _review_status(state: ProcessState) -> None:
    lead, torch = state.lead, state.model.torch
    open_calls = [call for history in histories_of(state) for call in unfinished(history)]
    if lead.status == Status.BLOCKED and "ivalue::Future::wait" in lead.site.names:
        _follow_future(state, bool(open_calls))
    elif open_calls and not (lead.site.native or lead.site.python or state.node.window):
        # All that is known of it is a dump, or a line of a log.
        lead.call = Call(min(open_calls, key=lambda call: call.order).name)
        state.status = lead.status = Status.WAITING
    if torch and torch.advanced and state.status in IN_CALL:
        state.status = Status.COMMUNICATING
    elif state.status == Status.COMMUNICATING and _has_only_heartbeats(state):
        state.status = Status.WAITING
    is_served = open_calls or any(t.name.startswith("TP_") for t in state.model.threads)
    if lead.site.wait_name and state.status == Status.BLOCKED and is_served:
        state.doubts += (_CALLBACK,)
    elif torch and lead.call and any(t.call and t.site.python for t in state.others):
        state.doubts += (OTHER_THREAD,)


def _follow_future(state: ProcessState, has_open_calls: bool) -> None:
    """On a GPU, backward() leaves the work, and so the waiting, to a thread of autograd's."""
    lead = state.lead
    engine = (t for t in state.others if t.call and t.thread.name.startswith("pt_autograd"))
    if stand_in := next(engine, None):
        lead.call = stand_in.call
        state.status = lead.status = stand_in.status
    elif has_open_calls and "torch::autograd::Engine" not in lead.site.names:
        lead.call = Call("Work.wait")
        state.status = lead.status = Status.WAITING


def _has_only_heartbeats(state: ProcessState) -> bool:
    """NCCL's RAS threads and the watchdog's keep their connections alive in a hung job too."""
    torch = state.model.torch
    if state.lead.status != Status.WAITING or state.near_traffic or (torch and torch.advanced):
        return False
    moved = sum(file.tcp.moved for file in state.model.files if file.tcp)
    return moved < BULK_BYTES and waits_for_device(state)


def _outstanding(state: ProcessState) -> Outstanding:
    """The unfinished calls among which is the one that the lead waits for."""
    read, is_on_device = state.lead.thread.torch_call, waits_for_device(state)
    if read and read.operations:
        return []
    calls = [
        (history.communicator, call)
        for history in histories_of(state)
        if not read or read.communicator in (None, history.communicator)
        if not (is_on_device and history.backend == "gloo")
        for call in unfinished(history)
    ]
    return sorted(calls, key=lambda entry: entry[1].order)


def _bind(state: ProcessState, outstanding: Outstanding) -> None:
    lead, read = state.lead, state.lead.thread.torch_call
    call = lead.call or Call("")
    if read and histories_of(state):
        operations = None if lead.meaning.is_collective else read.operations
        call = replace(call, communicator=read.communicator, root=read.root, operations=operations)
    if outstanding and outstanding[0][1].sequence is None:
        call = _with_messages(call, outstanding)
    elif collectives := [entry for entry in outstanding if entry[1].sequence is not None]:
        call = _with_collectives(call, collectives)
    lead.call, lead.group = call, state.communicator(call.communicator)


def _with_messages(call: Call, outstanding: Outstanding) -> Call:
    """NCCL's messages are in its recorder. They have no tags, and are matched in order."""
    messages = [
        Operation("send" if c.name == "dist.send" else "recv", c.peer, 0, size_of(c), group)
        for group, c in outstanding
        if c.name in ("dist.send", "dist.recv")
    ]
    return replace(call, operations=tuple(messages)) if messages else call


def _with_collectives(call: Call, outstanding: Outstanding) -> Call:
    """A group's collectives finish in order, so the wait is for the oldest of one of the groups."""
    oldest: dict[int, IssuedCall] = {}
    for group, issued in outstanding:
        oldest.setdefault(group, issued)
    # A function of torch.distributed that blocks is waiting for what it has just issued.
    group, own = outstanding[-1] if call.name.startswith("dist.") else outstanding[0]
    call = replace(call, communicator=group, sequence=own.sequence, size=size_of(own))
    if call.name.startswith(("dist.", "DDP ")) and list(oldest.values()) == [own]:
        return call
    operations = tuple(
        Operation(None, None, None, size_of(c), index, PendingCollective(c.name, None, c.sequence))
        for index, c in oldest.items()
    )
    return replace(call, operations=operations)
