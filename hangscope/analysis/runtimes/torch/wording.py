"""Groups and their collectives, in torch's terms."""

from collections.abc import Collection

from hangscope.analysis.job.wording import name_ranks, short_set
from hangscope.analysis.runtimes.torch.histories import Form
from hangscope.model.capture import Communicator
from hangscope.model.flight_recorder import DEFAULT_GROUP
from hangscope.model.ranksets import unfold

MAX_COUNTED_GROUPS = 100_000  # a greater number is a hash of the group's name


def group_name(group: Communicator) -> str:
    """`the default group`, `mesh_tp` or `group 2`."""
    if group.name:
        return "the default group" if group.name == DEFAULT_GROUP else group.name
    is_counted = group.context is not None and group.context < MAX_COUNTED_GROUPS
    return f"group {group.context}" if is_counted else "a group"


def group_text(group: Communicator) -> str:
    """Its name, with its members unless it is the default group."""
    if group.name == DEFAULT_GROUP or not group.members:
        return group_name(group)
    return f"{group_name(group)} (ranks {short_set(unfold(group.members))})"


def form_text(form: Form, detail: str = "call") -> str:
    """`dist.broadcast`, with its size or root if that is the `detail` that matters."""
    if detail == "size" and form.elements is not None:
        return f"{form.name} of {form.elements} {form.dtype or 'elements'}"
    return f"{form.name} with root {form.root}" if detail == "root" else form.name


def ranks_have(ranks: Collection[int]) -> str:
    return f"{name_ranks(ranks)} {'has' if len(ranks) == 1 else 'have'}"
