"""Phrases for groups and their calls, in torch's terms."""

from collections.abc import Collection

from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import listed, name_ranks, short_set
from hangscope.analysis.runtimes.torch.histories import UNNAMED, Form, issuing_line
from hangscope.analysis.runtimes.torch.streams import Queued
from hangscope.model.capture import Communicator, IssuedCall
from hangscope.model.flight_recorder import DEFAULT_GROUP
from hangscope.model.ranksets import unfold

MAX_COUNTED_GROUPS = 100_000  # a greater number is a hash of the group's name


def group_name(group: Communicator) -> str:
    """Return a name such as `the default group`, `mesh_tp` or `group 2`."""
    if group.name:
        return "the default group" if group.name == DEFAULT_GROUP else group.name
    is_counted = group.context is not None and group.context < MAX_COUNTED_GROUPS
    return f"group {group.context}" if is_counted else "a group"


def group_text(group: Communicator) -> str:
    """Return the group's name, with its members unless it is the default group."""
    if group.name == DEFAULT_GROUP or not group.members:
        return group_name(group)
    return f"{group_name(group)} (ranks {short_set(unfold(group.members))})"


def form_text(form: Form, detail: str = "call") -> str:
    """Return the call's name, with its size or root if that is the `detail` that matters."""
    if detail == "size" and form.elements is not None:
        return f"{form.name} of {form.elements} {form.dtype or 'elements'}"
    return f"{form.name} with root {form.root}" if detail == "root" else form.name


def line_of(state: ProcessState, call: IssuedCall, prefix: str = "") -> str:
    """Return the `file:line` at which a call was issued after the prefix, or nothing if unknown."""
    line = place(issuing_line(state, call))
    return prefix + line if line else ""


def message_text(call: IssuedCall) -> str:
    """Return a phrase such as `dist.recv from rank 2`."""
    peer = "an unknown rank" if call.peer is None else f"rank {call.peer}"
    return f"{call.name} {'to' if call.name == 'dist.send' else 'from'} {peer}"


def queued_text(state: ProcessState, queued: Queued) -> str:
    """Return a phrase such as `dist.all_reduce at train.py:17, collective 4 of mesh_dp`."""
    line, group = line_of(state, queued.first, " at "), group_text(queued.group)
    if queued.is_collective:
        number = f"collective {queued.first.sequence} of {group}"
        return number if queued.name == UNNAMED else f"{queued.name}{line}, {number}"
    messages = listed(map(message_text, queued.calls), " and ")
    return f"{messages}{line}" if queued.first.batch is None else f"a batch{line} ({messages})"


def ranks_have(ranks: Collection[int]) -> str:
    return f"{name_ranks(ranks)} {'has' if len(ranks) == 1 else 'have'}"
