"""Joins what a thread's stack shows with what its process's groups have outstanding."""

from msgspec.structs import replace

from hangscope.analysis.graph.waits import Doubt
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status
from hangscope.analysis.job.traffic import BULK_BYTES
from hangscope.analysis.job.ways_out import OTHER_THREAD
from hangscope.analysis.runtimes.torch.frames import is_connecting
from hangscope.analysis.runtimes.torch.histories import (
    histories_of,
    issuing_line,
    size_of,
    unfinished,
)
from hangscope.analysis.runtimes.torch.streams import Queued, Streams, acting_thread, device_call_of
from hangscope.analysis.runtimes.torch.unrecorded import completed_histories
from hangscope.model.capture import Call, IssuedCall, Operation, PendingCollective

_CALLBACK = Doubt("torch could call back into the program, for a collective or a remote call")
_OUTSIDE_THE_RECORDER = ("dist.init_process_group", "dist.new_group", "dist.destroy_process_group")

Outstanding = list[tuple[int, IssuedCall]]  # each with its group's communicator; oldest first


def bind_calls(launch: Launch) -> None:
    """Fill in each rank's call, and correct its status. The classes must be made anew."""
    states = list(launch.ranks.values())
    for state in states:
        _review_status(state)
    streams = Streams(launch, completed_histories(launch))
    on_cpu = []
    for state in states:
        if awaited := streams.awaited_by(state):
            _bind_to_queue(state, awaited, streams.queues[state.rank or 0][-1])
        elif _is_in_torch(state):
            on_cpu.append(state)
    outstanding = {state: _outstanding_in_gloo(state) for state in on_cpu}
    # A rank that is placed by its stack alone may be in the very collective that others wait in.
    is_exact = all(outstanding[state] for state in on_cpu if _needs_the_recorder(state))
    for state in on_cpu:
        _bind(state, outstanding[state] if is_exact else [])


def _is_in_torch(state: ProcessState) -> bool:
    call = state.lead.call
    if not call or call.name in _OUTSIDE_THE_RECORDER:
        return False
    return call.name.startswith(("dist.", "DDP ", "Work."))


def _needs_the_recorder(state: ProcessState) -> bool:
    read = state.lead.thread.torch_call
    is_message = state.lead.meaning.names_one_message or bool(read and read.operations)
    is_collective = state.lead.meaning.is_collective
    may_be_collective = is_collective or (state.lead.doing == "Work.wait" and not is_message)
    return state.status in IN_CALL and may_be_collective


def _review_status(state: ProcessState) -> None:
    lead, torch = state.lead, state.model.torch
    open_calls = [call for history in histories_of(state) for call in unfinished(history)]
    acting = acting_thread(state)
    if lead.status == Status.BLOCKED and acting is not lead:
        lead.call = acting.call
        state.status = lead.status = acting.status
    elif lead.status == Status.BLOCKED and open_calls and _waits_for_future(state):
        lead.call = Call("Work.wait")
        state.status = lead.status = Status.WAITING
    elif open_calls and not (lead.site.native or lead.site.python or state.node.window):
        # All that is known of it is a dump, or a line of a log.
        lead.call = Call(min(open_calls, key=lambda call: call.order).name)
        state.status = lead.status = Status.WAITING
    if torch and torch.advanced and state.status in IN_CALL:
        state.status = Status.COMMUNICATING
    elif state.status == Status.COMMUNICATING and _has_only_heartbeats(state):
        state.status = Status.WAITING
    is_served = open_calls or any(t.name.startswith("TP_") for t in state.model.threads)
    callers = (t for t in state.others if t.call and t.site.python and t is not acting)
    if lead.site.wait_name and state.status == Status.BLOCKED and is_served:
        state.doubts += (_CALLBACK,)
    elif torch and lead.call and any(callers):
        state.doubts += (OTHER_THREAD,)


def _waits_for_future(state: ProcessState) -> bool:
    names = state.lead.site.names
    return "ivalue::Future::wait" in names and "torch::autograd::Engine" not in names


def _has_only_heartbeats(state: ProcessState) -> bool:
    """NCCL's RAS threads and the watchdog's keep their connections alive in a hung job too."""
    torch = state.model.torch
    if state.lead.status != Status.WAITING or state.near_traffic or (torch and torch.advanced):
        return False
    moved = sum(file.tcp.moved for file in state.model.files if file.tcp)
    return moved < BULK_BYTES and bool(device_call_of(state))


def _bind_to_queue(state: ProcessState, awaited: list[Queued], latest: Queued) -> None:
    lead, read = state.lead, state.lead.thread.torch_call
    call = lead.call or Call("")
    # A function of torch.distributed that blocks is waiting for what it has just issued.
    own = latest if lead.site.python and call.name == latest.name else awaited[0]
    call = replace(call, communicator=own.communicator, sequence=own.first.sequence)
    call = replace(
        call, size=size_of(own.first), root=read.root if read and own is latest else None
    )
    shown = [own] if lead.meaning.names_one_message else awaited
    if not (lead.meaning.is_collective and shown == [own] and own.is_collective):
        operations = (_operation(q.communicator, issued) for q in shown for issued in q.calls)
        call = replace(call, operations=tuple(operations))
    lead.call, lead.group = call, own.group
    lead.queued_at = issuing_line(state, awaited[0].first)


def _outstanding_in_gloo(state: ProcessState) -> Outstanding:
    """Return the unfinished collectives among which is the one that the lead waits for."""
    read = state.lead.thread.torch_call
    if (read and read.operations) or device_call_of(state):
        return []
    calls = [
        (history.communicator, call)
        for history in histories_of(state)
        if history.backend == "gloo"
        and (not read or read.communicator in (None, history.communicator))
        for call in unfinished(history)
        if call.sequence is not None
    ]
    return sorted(calls, key=lambda entry: entry[1].order)


def _bind(state: ProcessState, outstanding: Outstanding) -> None:
    lead, read = state.lead, state.lead.thread.torch_call
    call = lead.call or Call("")
    if read and histories_of(state):
        # Unless it is connecting, a call that issues a message to NCCL waits for the GPU only.
        is_for_peer = is_connecting(lead.site) or not device_call_of(state)
        operations = read.operations if is_for_peer and not lead.meaning.is_collective else None
        call = replace(call, communicator=read.communicator, root=read.root, operations=operations)
    if outstanding:
        call = _with_collectives(call, outstanding)
    lead.call, lead.group = call, state.communicator(call.communicator)


def _with_collectives(call: Call, outstanding: Outstanding) -> Call:
    """A group's collectives finish in order, so the wait is for the oldest of one of the groups."""
    oldest: dict[int, IssuedCall] = {}
    for group, issued in outstanding:
        oldest.setdefault(group, issued)
    group, own = outstanding[-1] if call.name.startswith("dist.") else outstanding[0]
    call = replace(call, communicator=group, sequence=own.sequence, size=size_of(own))
    if call.name.startswith(("dist.", "DDP ")) and list(oldest.values()) == [own]:
        return call
    return replace(call, operations=tuple(_operation(*entry) for entry in oldest.items()))


def _operation(communicator: int, call: IssuedCall) -> Operation:
    if call.sequence is not None:
        collective = PendingCollective(call.name, None, call.sequence)
        return Operation(None, None, None, size_of(call), communicator, collective)
    # NCCL's messages have no tags.
    return Operation(
        "send" if call.name == "dist.send" else "recv",
        call.peer,
        "any",
        size_of(call),
        communicator,
    )
