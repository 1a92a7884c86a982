"""Recorded calls in words, and the histories of some ranks side by side."""

import os
from collections import Counter

from hangscope.analysis.diagnosis import History, HistoryRow, Location
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.wording import short_set
from hangscope.analysis.recorded.alignment import KIND_BITS, KIND_MASK
from hangscope.analysis.recorded.histories import Histories, Log, identity_of
from hangscope.model.capture import Communicator, RecordedCall, Stack
from hangscope.model.frames.user_code import is_fortran, is_users_source
from hangscope.model.ranksets import fold, unfold

ROWS_BEFORE, ROWS_AFTER = 3, 3
MAX_RECENT_ROWS = 8
MAX_COLUMNS = 4


def group_text(group: Communicator) -> str:
    return group.name or f"the communicator of ranks {short_set(unfold(group.members or ''))}"


def line_place(histories: Histories, line: int) -> str:
    """Return the innermost place that is particular to a line, and so not in a shared helper."""
    return place(next(iter(_from_own_frame(histories, line)), None))


def line_location(histories: Histories, line: int) -> Location | None:
    frame = next(iter(_from_own_frame(histories, line)), None)
    if not frame or not frame.file:
        return None
    return Location(os.path.basename(frame.file), frame.line, frame.function, frame.file)


def line_path(histories: Histories, line: int) -> str:
    """Return a phrase such as `sum.c:15, called from solver.c:88`."""
    path = histories.lines[line].path
    depth = len(path) - len(_from_own_frame(histories, line)) + 2
    # gfortran wraps a program in a `main` of its own.
    own = (
        f
        for f in path[:depth]
        if is_users_source(f) and not (is_fortran(f) and f.function == "main")
    )
    return ", called from ".join(map(place, own)) or line_place(histories, line)


def _from_own_frame(histories: Histories, line: int) -> Stack:
    path = histories.lines[line].path
    uses = Counter(key for each in histories.lines for key in set(map(identity_of, each.path)))
    own = (at for at, frame in enumerate(path) if uses[identity_of(frame)] == 1)
    at = next(own, 0)
    has_left_source = at and is_users_source(path[0]) and not is_users_source(path[at])
    return path if has_left_source else path[at:]


def collective_text(histories: Histories, call: int | None) -> str:
    if call is None:
        return ""
    line = histories.line_of(call)
    return f"{line.name} at {line_place(histories, call >> KIND_BITS)}" if line.path else line.name


def call_place(histories: Histories, rank: int, call: RecordedCall) -> str:
    return place(next(iter(histories.path_of(rank, call)), None))


def around_difference(
    histories: Histories, group: Communicator, logs: list[Log], number: int
) -> History:
    """Return the collectives around the first difference, and the last one of each side."""
    lasts = (log.start + len(log.calls) for log in logs)
    rows = []
    for at in sorted({*range(number - ROWS_BEFORE, number + ROWS_AFTER + 1), *lasts}):
        calls = [log.call_at(at) for log in logs]
        texts = [collective_text(histories, call) for call in calls]
        if len(set(texts)) == 1 and len({(call or 0) & KIND_MASK for call in calls}) > 1:
            texts = [f"{texts[0]}, with another root", *texts[1:]]
        if any(texts):
            rows.append(HistoryRow(at, texts, is_first_difference=at == number))
    columns = [fold(log.ranks) for log in logs]
    return History(f"collectives on {group_text(group)}", columns, rows)


def latest_calls(histories: Histories, ranks: list[int]) -> History | None:
    """Return the last sends, receives and collectives that each of a few ranks has begun."""
    shown = [rank for rank in ranks if histories.of(rank).recent][:MAX_COLUMNS]
    columns = [
        [_call_text(histories, rank, call) for call in histories.of(rank).recent[-MAX_RECENT_ROWS:]]
        for rank in shown
    ]
    depth = max(map(len, columns), default=0)
    padded = [[""] * (depth - len(column)) + column for column in columns]
    rows = [HistoryRow(None, list(calls)) for calls in zip(*padded, strict=True)]
    return History("latest calls", list(map(str, shown)), rows) if rows else None


def _call_text(histories: Histories, rank: int, call: RecordedCall) -> str:
    words = [call.name]
    if call.kind:
        peer = "?" if call.peer is None else call.peer
        words.append(f"{'to' if call.kind == 'send' else 'from'} {peer} tag {call.tag}")
    elif call.peer is not None:
        words.append(f"root {call.peer}")
    where = call_place(histories, rank, call)
    return " ".join([*words, f"at {where}"] if where else words)
