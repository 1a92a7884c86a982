"""Puts what torch.distributed answered into the capture."""

from functools import partial

from msgspec.structs import replace

from hangscope.model.capture import Call, GroupHistory, Operation, Process, Thread, TorchState
from hangscope.model.flight_recorder import Dump, Group, group_histories
from hangscope.model.recording.tables import Tables

from ..answers import Answers, TorchAnswer, TorchWait


def record_torch(process: Process, answers: Answers, tables: Tables) -> None:
    """Record an answer. A second one replaces the first, and shows whether the rank got on."""
    answer = answers.torch
    if not answer:
        if process.torch:  # what it said before no longer holds
            process.torch = TorchState(process.torch.rank, process.torch.world_size)
        return
    by_backend = {kind: _histories(answer, kind, tables) for kind in ("gloo", "nccl", "other")}
    groups = tuple(history for found in by_backend.values() for history in found.values())
    earlier = process.torch
    advanced = earlier is not None and _has_advanced(earlier.groups, groups)
    process.torch = TorchState(answer.rank, answer.world_size, groups, advanced, answer.uses_graphs)
    for thread in process.threads:
        thread.torch_call = None
        if wait := answer.waits.get(thread.tid):
            names = _function_names(thread, tables)
            is_gloo = wait.is_gloo or "Gloo" in names
            kinds = ("gloo", "nccl", "other") if is_gloo else ("nccl", "other", "gloo")
            found = (by_backend[kind].get(wait.group) for kind in kinds)
            thread.torch_call = _call(wait, next(filter(None, found)).communicator, names)


def _histories(answer: TorchAnswer, backend: str, tables: Tables) -> dict[str, GroupHistory]:
    """Return the history of each group that uses a backend, by the group's name."""
    groups = {
        name: _part_on(backend, group)
        for name, group in answer.groups.items()
        if backend in _backends(group)
    }
    dump = answer.dumps.get(backend, Dump())
    communicator_index = partial(tables.index, tables.node.communicators)
    stack_index = partial(tables.index, tables.node.stacks)
    recorded = group_histories(dump, groups, communicator_index, stack_index)
    unwatched = _unwatched_groups(dump) if backend == "nccl" else set()
    histories = {}
    for name, group in groups.items():
        history = recorded.get(name)
        if not history:
            # A recorder can be empty for a group that was used: it may be off or overwritten, and
            # the nccl2 backend does not write to it.
            is_unused = dump.is_switched_on and dump.has_every_group and not group.issued
            index = communicator_index(group.communicator)
            history = GroupHistory(index, group.backend, 0 if is_unused else None)
            history = replace(history, is_whole=is_unused, ends_unread=not is_unused)
        if group.issued is not None:
            history = replace(history, issued=max(group.issued, history.issued or 0))
        histories[name] = replace(history, ends_unread=True) if name in unwatched else history
    return histories


def _backends(group: Group) -> list[str]:
    return [name for name in ("gloo", "nccl") if name in (group.backend or "")] or ["other"]


def _part_on(backend: str, group: Group) -> Group:
    """A group's two backends number their collectives apart, so they are two groups to us."""
    if backend == "gloo":
        name = f"{group.name}:gloo" if len(_backends(group)) > 1 else group.name
        return group._replace(name=name, backend=backend, issued=None)
    return group._replace(backend=backend) if backend == "nccl" else group


def _unwatched_groups(dump: Dump) -> set[str]:
    """Return the groups whose calls no watchdog retires, as under TORCH_NCCL_BLOCKING_WAIT."""
    unwatched = (e for e in dump.entries if dump.status(e, "last_enqueued_collective") == -1)
    return {entry.process_group[0] for entry in unwatched if entry.process_group}


def _has_advanced(before: tuple[GroupHistory, ...], after: tuple[GroupHistory, ...]) -> bool:
    """Only histories that were read both times can show it."""
    read = {group.communicator: group for group in before if group.issued is not None}
    return any(
        group.issued is not None and read.get(group.communicator, group) != group for group in after
    )


def _function_names(thread: Thread, tables: Tables) -> str:
    stack = () if thread.stack is None else tables.node.stacks[thread.stack]
    return " ".join(frame.function or "" for frame in stack)


def _call(wait: TorchWait, communicator: int, names: str) -> Call:
    """The call is named after the innermost wait. The analysis finds the user's in the stack."""
    if not wait.is_message:
        return Call("Work.wait", communicator, wait.root)
    kind = wait.kind
    if "RecvWork::wait" in names:
        kind = "recv"
    elif "SendWork::wait" in names:
        kind = "send"
    message = Operation(
        kind, "any" if wait.from_anyone else wait.peer, wait.tag, wait.size, communicator
    )
    if not wait.is_gloo:
        message = replace(message, tag="any")  # NCCL has no tags
    return Call("Work.wait", communicator, operations=(message,))
