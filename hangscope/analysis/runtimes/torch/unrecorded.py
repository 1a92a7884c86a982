"""Adds to the histories what the Flight Recorder did not note, from stacks and counters.

The recorder may be switched off, the nccl2 backend does not write to it, and with blocking waits
nothing marks a call as finished. A call is then unfinished if it cannot have finished.
"""

import re

from msgspec.structs import replace

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import IN_CALL, ProcessState
from hangscope.analysis.runtimes.torch.frames import is_connecting
from hangscope.analysis.runtimes.torch.histories import UNNAMED, Histories, histories_of, launch_of
from hangscope.model.capture import Communicator, GroupHistory, IssuedCall

WATCHDOG, WATCHDOG_SECONDS = "pt_nccl_watchdg", 0.1  # its thread, and how often that wakes
_IN_BACKEND = re.compile(r"(ProcessGroup|Work)NCCL::")


def completed_histories(launch: Launch) -> Histories:
    """Return the histories of all ranks, with what can be inferred of their unfinished calls."""
    states = launch.ranks_where(histories_of)
    read = {
        state.rank or 0: [_corrected(state, history) for history in histories_of(state)]
        for state in states
    }
    as_read = Histories(launch, read)
    if not any(history.ends_unread for histories in read.values() for history in histories):
        return as_read
    inferred = {
        rank: [_with_inferred_ends(as_read, launch.ranks[rank], history) for history in histories]
        for rank, histories in read.items()
    }
    return Histories(launch, inferred)


def _corrected(state: ProcessState, history: GroupHistory) -> GroupHistory:
    if history.backend != "gloo" and _has_stuck_watchdog(state):
        history = replace(history, ends_unread=True)
    # A group's first collective is recorded only once all members have come to connect.
    if not is_connecting(state.lead.site) or not _is_issuing(state, history):
        return history
    if any(call.sequence is not None for call in history.calls):
        return history
    return replace(history, issued=1, calls=(*history.calls, _call_on_stack(state, 1)))


def _has_stuck_watchdog(state: ProcessState) -> bool:
    """A watchdog can wait for a lock that a blocked call holds, and then notes no more ends."""
    watchdogs = (thread for thread in state.model.threads if thread.name == WATCHDOG)
    is_long_enough = state.node.window > 3 * WATCHDOG_SECONDS
    return is_long_enough and any(not thread.wakeups for thread in watchdogs)


def _with_inferred_ends(
    histories: Histories, state: ProcessState, history: GroupHistory
) -> GroupHistory:
    if not history.ends_unread or history.issued is None or history.backend == "gloo":
        return history
    group, rank = state.communicator(history.communicator), state.rank or 0
    calls = list(history.calls)
    sequences = {call.sequence for call in calls}
    if _is_issuing(state, history) and history.issued not in sequences:
        calls.append(_call_on_stack(state, history.issued))
        sequences.add(history.issued)
    first_lacking = histories.issued_by_all(group) + 1
    if first_lacking <= history.issued and first_lacking not in sequences:
        calls.insert(0, IssuedCall(UNNAMED, -1, first_lacking))

    unknown = [call for call in calls if not call.finished]
    stuck = {launch_of(call) for call in unknown if _cannot_end(histories, rank, group, call)}
    if calls and not stuck and _is_in_backend(state, history):
        stuck = {launch_of(calls[-1])}
    calls = [replace(call, finished=launch_of(call) not in stuck) for call in calls]
    return replace(history, calls=tuple(calls))


def _cannot_end(histories: Histories, rank: int, group: Communicator, call: IssuedCall) -> bool:
    if call.sequence is None:
        return histories.counterpart(rank, group, call).status == "absent"
    if call.sequence > histories.issued_by_all(group):
        return True
    forms = histories.attendance(group, call.sequence).issued
    return any(ours.difference(theirs) for ours in forms for theirs in forms)


def _is_in_backend(state: ProcessState, history: GroupHistory) -> bool:
    """Return whether the rank waits inside NCCL's backend, in a call on this group."""
    read = state.lead.thread.torch_call
    is_on_group = read is not None and read.communicator == history.communicator
    return (
        state.status in IN_CALL and is_on_group and bool(_IN_BACKEND.search(state.lead.site.names))
    )


def _is_issuing(state: ProcessState, history: GroupHistory) -> bool:
    name, meaning = state.lead.doing, state.lead.meaning
    is_collective = (
        meaning.kind == "collective" and not meaning.leaving and name != "dist.new_group"
    )
    return is_collective and _is_in_backend(state, history)


def _call_on_stack(state: ProcessState, sequence: int) -> IssuedCall:
    orders = (call.order for history in histories_of(state) for call in history.calls)
    order = max(orders, default=0) + 1
    return IssuedCall(state.lead.doing, order, sequence, stack=state.lead.thread.python_stack)
