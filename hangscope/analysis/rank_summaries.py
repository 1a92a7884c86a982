"""Each rank's entry in the diagnosis."""

import os
from functools import lru_cache

from hangscope.analysis.activity import Member
from hangscope.analysis.diagnosis import CallSummary, Location, RankSummary, RequestSummary
from hangscope.analysis.groups import Grouping
from hangscope.model.capture import Communicator, Frame
from hangscope.model.mpi_names import EXCHANGES, RECEIVES, SENDS


def summarise_rank(rank: int, member: Member, grouping: Grouping) -> RankSummary:
    return RankSummary(
        rank,
        member.node.host,
        member.process.pid,
        grouping.waits_for(rank),
        _location(member.lead.site.location),
        _call(member),
        member.status.value,
        grouping.index[rank],
    )


@lru_cache(maxsize=1024)
def _location(frame: Frame | None) -> Location | None:
    if frame is None:
        return None
    return Location(
        frame.file and os.path.basename(frame.file), frame.line, frame.function, frame.file
    )


def _call(member: Member) -> CallSummary | None:
    call = member.lead.call
    if not call:
        return None

    def communicator(index: int | None) -> Communicator:
        return Communicator() if index is None else member.node.communicators[index]

    on = communicator(call.communicator)
    summary = CallSummary(
        call.name,
        root=call.root,
        members=on.members,
        size=call.size,
        communicator=on.name,
        context=on.context,
    )
    if call.operations and call.name in SENDS | RECEIVES | EXCHANGES:
        # Of an exchange, the receiving half: it is the one that cannot complete alone.
        main = call.operations[-1]
        summary.peer, summary.tag, summary.size = main.peer, main.tag, main.size
    if call.operations is not None and call.name not in SENDS | RECEIVES:
        summary.requests = [
            RequestSummary(op.kind, op.peer, op.tag, op.size, communicator(op.communicator).members)
            for op in call.operations
        ]
    return summary
