"""Each rank's entry in the diagnosis."""

import os
from collections import defaultdict
from functools import cache
from operator import attrgetter

from hangscope.analysis.diagnosis import (
    ArrivedMessage,
    CallSummary,
    Location,
    RankSummary,
    RequestSummary,
)
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.program.source import Source
from hangscope.model.capture import Communicator, Frame, Operation
from hangscope.model.ranksets import fold

Requests = dict[Communicator, dict[Operation, RequestSummary]]


def rank_summaries(
    launch: Launch, groups: list[int], waits_for: list[str | None], source: Source
) -> list[RankSummary]:
    """In order. The lists have an entry for each rank, in the order of the classes. The ranks of a
    class share one record of their call and place."""
    summaries, each_place = [], zip(groups, waits_for, strict=True)
    location_of = cache(lambda site: _location(site.location, source.line(site.location)))
    requests_seen: Requests = defaultdict(dict)
    for alike in launch.classes:
        first = alike[0]
        location, call, status = (
            location_of(first.lead.site),
            _call(first, requests_seen),
            first.status.value,
        )
        for state, (group, awaited) in zip(alike, each_place, strict=False):
            rank, pid = state.rank or 0, state.pid
            if rank not in launch.departed:
                summaries.append(
                    RankSummary(
                        rank,
                        state.outline.node.host,
                        pid if pid > 0 else None,
                        awaited,
                        location,
                        call,
                        status,
                        group,
                        _arrived(state),
                    )
                )
    return sorted(summaries, key=attrgetter("rank"))


def _location(frame: Frame | None, text: str | None) -> Location | None:
    if frame is None:
        return None
    name = frame.file and os.path.basename(frame.file)
    return Location(name, frame.line, frame.function, frame.file, text)


def _call(state: ProcessState, requests_seen: Requests) -> CallSummary | None:
    call, group, meaning = state.lead.call, state.lead.group, state.lead.meaning
    if not call:
        return None
    summary = CallSummary(
        call.name,
        root=call.root,
        members=group.members,
        size=call.size,
        communicator=group.name,
        context=group.context,
        via=state.lead.library_call,
        sequence=call.sequence,
        awaits=_folded(call.awaits),
    )
    if call.operations and (meaning.names_one_message or meaning.kind == "exchange"):
        # Of an exchange, the receiving half: it is the one that cannot complete alone.
        main = call.operations[-1]
        summary.peer, summary.tag, summary.size = main.peer, main.tag, main.size
    if call.operations is not None and (meaning.polls or not meaning.names_one_message):
        requests = summary.requests = [_request(state, op, requests_seen) for op in call.operations]
        if len(requests) == 1:
            summary.sequence, summary.awaits = requests[0].sequence, requests[0].awaits
    if call.targets and len(call.targets) == 1 and meaning.kind == "window":
        summary.peer = call.targets[0]
    return summary


def _request(state: ProcessState, operation: Operation, seen: Requests) -> RequestSummary:
    on = state.communicator(operation.communicator)
    if known := seen[on].get(operation):
        return known
    request = RequestSummary(
        operation.kind, operation.peer, operation.tag, operation.size, on.members
    )
    request.communicator = on.name
    seen[on][operation] = request
    if found := operation.collective:
        request.kind, request.name, request.root = "collective", found.name, found.root
        request.sequence, request.awaits = found.sequence, _folded(found.awaits)
    return request


def _arrived(state: ProcessState) -> list[ArrivedMessage] | None:
    operations = library_of(state).arrived
    if operations is None:
        return None
    messages = []
    for operation in operations:
        peer, tag = (n if isinstance(n, int) else None for n in (operation.peer, operation.tag))
        on = state.communicator(operation.communicator)
        messages.append(ArrivedMessage(peer, tag, operation.size, on.name, on.members, on.context))
    return messages


def _folded(ranks: tuple[int, ...] | None) -> str | None:
    return None if ranks is None else fold(ranks)
