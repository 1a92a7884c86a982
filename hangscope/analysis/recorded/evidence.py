"""What the histories add to a fact, and saying where they are missing."""

from collections.abc import Iterator
from itertools import islice

from hangscope.analysis.blame.needs import Deadlock
from hangscope.analysis.blame.repairs import Choice
from hangscope.analysis.diagnosis import History
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import listed, name_ranks, operation_text
from hangscope.analysis.recorded.differences import first_conflict_among
from hangscope.analysis.recorded.histories import Histories, Log, is_same, starts_request
from hangscope.analysis.recorded.wording import (
    MAX_COLUMNS,
    around_difference,
    call_place,
    latest_calls,
)
from hangscope.model.capture import Gap, Operation, RecordedCall
from hangscope.model.mpi_names import is_core_library

MAX_STARTS = 4
MAX_RANKS = 64  # that are looked at for one fact
_MARKERS = ("SLURM_HANGSCOPE_RECORD", "HANGSCOPE_RECORD")
_SUGGESTION = "Rerun under `hangscope run --record`, whose history shows {}."


def add_history(histories: Histories, fact: Fact) -> None:
    """Add the lines that started the pending requests, and the ranks' last calls."""
    if not histories.recorded or fact.kind not in ("collectives", "messages", "delay", "deadlock"):
        return
    states = [*histories.launch.states_of(fact.culprits)[:MAX_RANKS], *fact.subjects[:MAX_RANKS]]
    ranks = list(dict.fromkeys(s.rank for s in states if s.rank is not None))
    starts: dict[str, set[int]] = {}
    for rank in ranks:
        for start in _starts(histories, rank):
            starts.setdefault(start, set()).add(rank)
    lines = (f"on {name_ranks(its)}, {start}" for start, its in starts.items())
    fact.evidence = [*fact.evidence, *islice(lines, MAX_STARTS)]
    if not fact.history:
        fact.history = _first_conflict(histories, ranks) or latest_calls(histories, ranks)


def _first_conflict(histories: Histories, ranks: list[int]) -> History | None:
    groups = (histories.launch.ranks[rank].lead for rank in ranks)
    group = next((lead.group for lead in groups if lead.meaning.is_collective), None)
    logs = histories.logs_on(group) if group else []
    conflict = first_conflict_among(logs) if logs else None
    if not group or not conflict:
        return None
    number, by_call = conflict[0], dict[int | None, Log]()
    for log in sorted(logs, key=lambda log: ranks[0] not in log.ranks):
        by_call.setdefault(log.call_at(number), log)
    return around_difference(histories, group, list(by_call.values())[:MAX_COLUMNS], number)


def _starts(histories: Histories, rank: int) -> Iterator[str]:
    state = histories.launch.ranks[rank]
    for operation in state.lead.operations if state.lead.meaning.kind == "requests" else ():
        calls = _possible_starts(histories, state, operation)
        places = listed((f"{c.name} at {call_place(histories, rank, c)}" for c in calls), " or ", 2)
        what = "the collective" if operation.collective else operation_text(operation)
        if places:
            yield f"the request for {what} comes from {places}"


def _possible_starts(
    histories: Histories, state: ProcessState, operation: Operation
) -> list[RecordedCall]:
    """Return the calls that can have started a pending request, the latest first."""
    rank, group = state.rank or 0, state.communicator(operation.communicator)
    history, collective = histories.of(rank), operation.collective
    calls = [
        call
        for call in reversed(history.recent if collective else history.messages + history.recent)
        if starts_request(call.name) and call.kind == operation.kind
        if is_same(histories.group_of(rank, call), group)
    ]
    if collective:
        calls = [call for call in calls if collective.name in (None, call.name)]
    elif None in (operation.peer, operation.tag):
        return []
    else:
        calls = [call for call in calls if (call.peer, call.tag) == (operation.peer, operation.tag)]
    # Messages with one envelope are matched in order, so a lone pending one is the latest.
    alike = sum(other == operation for other in state.lead.operations)
    is_in_order = not collective and not any(call.name.endswith("_init") for call in calls)
    return calls[:alike] if is_in_order else calls


def suggest_recording(deadlock: Deadlock, choice: Choice, fact: Fact) -> None:
    """Name the recorder as the experiment, where a history would decide what is open."""
    launch = deadlock.analysis.launch
    is_mpi = all(need.thread.doing.startswith("MPI_") for need in deadlock.needs[:MAX_RANKS])
    if not is_mpi or any(map(_was_asked_for, launch.representatives)):
        return
    calls = (need.thread.call for need in deadlock.needs[:MAX_RANKS])
    may_have_past = any(call and call.in_loop is not False for call in calls)
    is_about_collective = fact.kind == "collectives" and not fact.values.get("guard")
    if fact.values.get("pattern") in ("wildcard", "any-tag"):
        fact.experiment = _SUGGESTION.format("which receive took the message")
    elif is_about_collective and choice.smallest[0].is_one_of:
        fact.experiment = _SUGGESTION.format("which members made the call")
    elif fact.tied and deadlock.collectives and may_have_past:
        fact.experiment = _SUGGESTION.format("where the ranks' calls first differ")


def unrecorded_gaps(launch: Launch) -> Iterator[Gap]:
    """Yield the ranks that have no history although the job was to be recorded."""
    if not any(map(_was_asked_for, launch.representatives)):
        return
    recorded = Histories(launch).recorded
    by_reason: dict[tuple[str, str], list[int]] = {}
    for rank, state in launch.ranks.items():
        uses_mpi = library_of(state).is_read or _is_static(state)
        if rank not in recorded and uses_mpi:
            by_reason.setdefault(_why_unrecorded(state), []).append(rank)
    for (reason, remedy), ranks in by_reason.items():
        yield Gap("", f"{name_ranks(ranks)}: not recorded, {reason}", remedy)


def _why_unrecorded(state: ProcessState) -> tuple[str, str]:
    if _is_static(state):
        return "since MPI is linked into the program statically", "Link it dynamically."
    if "LD_PRELOAD" not in state.environment():
        remedy = "See what `run` said at the start. A script's mpirun may need `-x LD_PRELOAD`."
        return "since LD_PRELOAD is not set there", remedy
    remedy = "Check that LD_PRELOAD names it there, and that the node or container sees that file."
    return "since the recorder was not loaded, or saw no call of MPI", remedy


def _is_static(state: ProcessState) -> bool:
    """Say whether a rank uses MPI and has no file of it loaded. Its vendor may not be known."""
    library = state.model.library
    uses_mpi = library_of(state).is_read or state.lead.doing.startswith("MPI_")
    return uses_mpi and not (library and is_core_library(library.path))


def _was_asked_for(state: ProcessState) -> bool:
    return not state.environment().keys().isdisjoint(_MARKERS)
