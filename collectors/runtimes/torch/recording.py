"""Putting what torch.distributed answered into the capture."""

from functools import partial

from hangscope.model.capture import Call, GroupHistory, Operation, Process, Thread, TorchState
from hangscope.model.flight_recorder import group_histories
from hangscope.model.recording.tables import Tables

from ..answers import Answers, TorchAnswer, TorchWait


def record_torch(process: Process, answers: Answers, tables: Tables) -> None:
    """A second answer replaces the first, and shows whether the rank got on."""
    answer = answers.torch
    if not answer:
        if process.torch:  # what it said before no longer holds
            process.torch = TorchState(process.torch.rank, process.torch.world_size)
        return
    histories = _histories(answer, tables)
    groups = tuple(histories.values())
    earlier = process.torch
    advanced = earlier is not None and _has_advanced(earlier.groups, groups)
    process.torch = TorchState(answer.rank, answer.world_size, groups, advanced)
    for thread in process.threads:
        wait = answer.waits.get(thread.tid)
        index = histories[wait.group].communicator if wait else None
        thread.torch_call = wait and _call(wait, index, _message_kind(thread, tables))


def _histories(answer: TorchAnswer, tables: Tables) -> dict[str, GroupHistory]:
    communicator_index = partial(tables.index, tables.node.communicators)
    stack_index = partial(tables.index, tables.node.stacks)
    recorded: dict[str, GroupHistory] = {}
    # A group can have a backend for the CPU and one for the GPU. The one that is waiting counts.
    for dump in answer.dumps.values():
        found = group_histories(dump, answer.groups, communicator_index, stack_index)
        for name, history in found.items():
            if name not in recorded or all(call.finished for call in recorded[name].calls):
                recorded[name] = history
    for name, group in answer.groups.items():
        if name not in recorded:
            # A recorder that is switched off is empty too, but then so is every other rank's.
            dumps = [dump for kind, dump in answer.dumps.items() if kind in (group.backend or "")]
            is_unused = dumps and all(dump.has_every_group for dump in dumps)
            index = communicator_index(group.communicator)
            recorded[name] = GroupHistory(index, group.backend, 0 if is_unused else None)
    return recorded


def _has_advanced(before: tuple[GroupHistory, ...], after: tuple[GroupHistory, ...]) -> bool:
    """Only histories that were read both times can show it."""
    read = {group.communicator: group for group in before if group.issued is not None}
    return any(
        group.issued is not None and read.get(group.communicator, group).calls != group.calls
        for group in after
    )


def _message_kind(thread: Thread, tables: Tables) -> str | None:
    stack = () if thread.stack is None else tables.node.stacks[thread.stack]
    names = " ".join(frame.function or "" for frame in stack)
    return "recv" if "RecvWork::wait" in names else "send" if "SendWork::wait" in names else None


def _call(wait: TorchWait, communicator: int | None, kind: str | None) -> Call:
    """Named after the innermost wait. The analysis finds the user's call in the stack."""
    if not wait.is_message:
        return Call("Work.wait", communicator, wait.root)
    message = Operation(
        "recv" if kind == "recv" else "send" if kind == "send" else None,
        "any" if wait.from_anyone else wait.peer,
        wait.tag,
        wait.size,
        communicator,
    )
    return Call("Work.wait", communicator, operations=(message,))
