"""The MPICH family forgets where a pending send is going. Its receiver's library knows."""

from collections import defaultdict

from msgspec.structs import replace

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.runtimes.messaging.libraries import Arrival, Libraries, is_same_group
from hangscope.model.capture import Operation


def recover_sends(launch: Launch) -> None:
    """Fill in a rank's unread sends, where exactly as many of its messages lie unreceived."""
    senders = [
        state for state in launch.ranks.values() if any(map(_is_forgotten, state.lead.operations))
    ]
    if not senders or launch.unseen:
        return
    if any(library_of(state).arrived is None for state in launch.ranks.values()):
        return
    by_sender = defaultdict(list)
    for message in Libraries(launch).arrived:
        by_sender[message.sender].append(message)
    for state in senders:
        operations = state.lead.operations
        known = {(op.peer, op.tag) for op in operations if op.kind == "send"}
        messages = [m for m in by_sender[state.rank or 0] if (m.receiver, m.tag) not in known]
        if state.lead.call and len(messages) == sum(map(_is_forgotten, operations)):
            filled = [
                _filled(state, op, messages) if _is_forgotten(op) else op for op in operations
            ]
            state.own_lead().call = replace(state.lead.call, operations=tuple(filled))


def _filled(state: ProcessState, send: Operation, messages: list[Arrival]) -> Operation:
    """Return a send with what all the messages that it may be have in common.

    Those to one rank on one communicator come in order, so the first is the send's, and is taken
    out of `messages`.
    """
    group = state.communicator(send.communicator)
    candidates = [m for m in messages if group.context is None or is_same_group(group, m.group)]
    if not candidates:
        return send
    first = candidates[0]

    def is_shared(field: str) -> bool:
        return all(getattr(message, field) == getattr(first, field) for message in candidates)

    if is_shared("receiver") and is_shared("group"):
        candidates = [first]
        messages.remove(first)

    index, table = send.communicator, state.node.communicators
    if index is None and is_shared("group") and first.group in table:
        index = table.index(first.group)
    return Operation(
        "send",
        first.receiver if is_shared("receiver") else None,
        first.tag if is_shared("tag") else send.tag,
        first.size if is_shared("size") else None,
        index,
    )


def _is_forgotten(operation: Operation) -> bool:
    return operation.kind == "send" and operation.peer is None
