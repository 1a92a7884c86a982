"""The repair of a persistent request that would end a wait, and was never started."""

from collections.abc import Hashable, Iterator

from hangscope.analysis.blame.needs import Collective, Deadlock, Message, Need
from hangscope.analysis.blame.repairs import Repair, with_shared_repairs
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.job.wording import listed, name_ranks, operation_text
from hangscope.analysis.runtimes.messaging.message_waits import tags_differ

MAX_PARTNERS = 64  # of one need
_START_CALLS = {"MPI_Start", "MPI_Startall"}
_INIT_CALLS = {
    "send": {"MPI_Send_init", "MPI_Ssend_init", "MPI_Bsend_init", "MPI_Rsend_init"},
    "recv": {"MPI_Recv_init"},
}
_PLAIN_CALLS = {
    "send": {f"MPI_{name}" for name in ("Send", "Ssend", "Isend", "Issend", "Bsend", "Sendrecv")},
    "recv": {"MPI_Recv", "MPI_Irecv", "MPI_Sendrecv"},
}


def start_repairs(deadlock: Deadlock) -> list[Repair]:
    return with_shared_repairs(_repairs(deadlock))


def _repairs(deadlock: Deadlock) -> Iterator[tuple[Hashable, Repair]]:
    for need in (need for need in deadlock.needs if need.inside):
        for owner in deadlock.analysis.launch.states_of(need.past | need.unknown)[:MAX_PARTNERS]:
            found = _idle_request(need, owner)
            if not found or _is_before_its_start(deadlock, owner):
                continue
            values = {
                "pattern": "unstarted",
                "request": found[0],
                "waiters": name_ranks(need.inside),
            }
            ranks = frozenset([owner.rank or 0])
            repair = Repair(ranks, "messages", values, [found[1]], {need: ranks}, detail=3)
            # The request is there, so no call need be added or dropped.
            repair.assumptions = -2 if ranks <= need.past or _never_starts_any(owner) else -1
            yield need.line, repair


def _idle_request(need: Need, owner: ProcessState) -> tuple[str, str] | None:
    """Return what the owner's request is, and a line of evidence."""
    library = library_of(owner)
    if isinstance(need, Collective):
        groups = (owner.communicator(op.communicator) for op in library.unstarted if op.collective)
        is_idle = any(group.context == need.group.context for group in groups)
        never = need.label.endswith("_init") and _never_starts_any(owner)
        line = f"{owner.name} has made a persistent collective, and it is not active"
        return (need.label, line) if need.is_nonblocking and (is_idle or never) else None
    if not isinstance(need, Message) or not need.operation.kind:
        return None
    kind, noun = ("send", "send") if need.operation.kind == "recv" else ("recv", "receive")
    for theirs in library.unstarted:
        contexts = {need.group.context, owner.communicator(theirs.communicator).context} - {None}
        is_facing = theirs.kind == kind and theirs.peer in (need.rank, "any") and len(contexts) < 2
        if is_facing and not tags_differ(need.operation, theirs):
            what = operation_text(theirs).replace(" to receive", " with")
            to = "to" if kind == "send" else "of"
            return (
                f"a {noun}",
                f"{owner.name} has a persistent {noun} {to} {what} that is not active",
            )
    # The request may have been freed, as MPICH does in MPI_Finalize.
    made = listed(sorted(_INIT_CALLS[kind].intersection(library.called)))
    if not made or library.unstarted:
        return None
    if _never_starts_any(owner):
        return f"a {noun}", f"{owner.name} has called {made}, and never MPI_Start"
    is_only_way = _PLAIN_CALLS[kind].isdisjoint(library.called + library.never_called)
    if is_only_way and owner.lead.meaning.leaving:
        return f"a {noun}", f"{owner.name} can make no {noun} but with {made}"
    return None


def _never_starts_any(state: ProcessState) -> bool:
    called = library_of(state).called
    return any(name.endswith("_init") for name in called) and _START_CALLS.isdisjoint(called)


def _is_before_its_start(deadlock: Deadlock, owner: ProcessState) -> bool:
    """Say whether a rank has yet to come to its MPI_Start.

    Between two exchanges all of a rank's requests are idle, and that is no fault of theirs.
    """
    library = library_of(owner)
    if owner.lead.meaning.leaving:
        return False
    starts = [
        step for step in deadlock.routes.of(owner.rank or 0) if step.call.name in _START_CALLS
    ]
    if starts and all(step.call.order == "later" for step in starts):
        return True
    # One that has not come to its exchange has not received its own messages either.
    receives = {(op.peer, op.tag) for op in library.unstarted if op.kind == "recv"}
    has_sends = any(op.kind == "send" for op in library.unstarted)
    has_mail = any((op.peer, op.tag) in receives for op in library.arrived or ())
    return has_sends and has_mail and not _never_starts_any(owner)
