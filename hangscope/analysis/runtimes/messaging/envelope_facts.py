"""Deadlocks in which the awaited message exists, or would if its request were started."""

from collections.abc import Iterator
from itertools import islice

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.library_state import library_of
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    listed,
    name_ranks,
    operation_text,
    short_set,
    size_text,
    whereabouts,
)
from hangscope.analysis.runtimes.messaging.envelopes import Envelopes, NearMatch
from hangscope.analysis.runtimes.messaging.libraries import Libraries, never_starts_requests
from hangscope.analysis.runtimes.messaging.message_waits import (
    MessageWaits,
    communicators_differ,
    operations_of,
    tags_differ,
)
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import Communicator, Operation
from hangscope.model.ranksets import unfold

MAX_PARTNERS = 64  # that are tried for an operation that names none
_PATTERNS = {"tag": "tags", "communicator": "communicators"}
_INIT_CALLS = {
    "send": {"MPI_Send_init", "MPI_Ssend_init", "MPI_Bsend_init", "MPI_Rsend_init"},
    "recv": {"MPI_Recv_init"},
}
_PLAIN_CALLS = {
    "send": {f"MPI_{name}" for name in ("Send", "Ssend", "Isend", "Issend", "Bsend", "Sendrecv")},
    "recv": {"MPI_Recv", "MPI_Irecv", "MPI_Sendrecv"},
}


def unstarted_fact(
    analysis: WaitAnalysis,
    messages: MessageWaits,
    libraries: Libraries,
    waiters: list[Waiter],
    core: set[Vertex],
) -> Fact | None:
    """A waiter's partner holds the other half of its message in a request that is not active."""
    if not waiters or not libraries.have_made_persistent_requests():
        return None
    holders = {state.rank: state for state in analysis.states_in(core) if _has_made_any(state)}
    found = [
        (waiter, owner, partner)
        for waiter in (waiters if holders else ())
        for operation in messages.unmatched(waiter)
        for owner in _possible_partners(operation, holders)
        if (partner := _unstarted_partner(waiter, operation, owner))
    ]
    found = [entry for entry in found if not _may_be_held_before_it(entry[1])]
    if not found:
        return None
    owners = [owner for _, owner, _ in found]
    _, _, (kind, _) = found[0]
    subjects = analysis.states_in(core)
    evidence = whereabouts(subjects) + [line for _, _, (_, line) in found[:MAX_LISTED]]
    values = {"pattern": "unstarted", "request": f"a {kind}"}
    values["waiters"] = name_ranks(ranks_of(waiter.state for waiter, _, _ in found))
    fact = Fact("messages", subjects, ranks_of(owners), evidence, values, waiters=core)
    fact.confidence = "high" if all(map(_has_passed_it, owners)) else "medium"
    return fact


def _has_made_any(state: ProcessState) -> bool:
    library = library_of(state)
    return bool(library.unstarted) or any(name.endswith("_init") for name in library.called)


def _possible_partners(
    operation: Operation, holders: dict[int | None, ProcessState]
) -> list[ProcessState]:
    if isinstance(operation.peer, int):
        return [holders[operation.peer]] if operation.peer in holders else []
    is_open = operation.peer == "any" or operation.kind == "send"
    return list(islice(holders.values(), MAX_PARTNERS)) if is_open else []


def _may_be_held_before_it(owner: ProcessState) -> bool:
    """Between two exchanges all of a rank's requests are idle, and that is no fault of theirs.
    One that has not come to its exchange has not received its own messages either."""
    library = library_of(owner)
    if never_starts_requests(owner) or owner.lead.meaning.leaving:
        return False
    receives = {(op.peer, op.tag) for op in library.unstarted if op.kind == "recv"}
    has_sends = any(op.kind == "send" for op in library.unstarted)
    return has_sends and any((op.peer, op.tag) in receives for op in library.arrived or ())


def _has_passed_it(owner: ProcessState) -> bool:
    has_idle_requests = bool(library_of(owner).unstarted)
    return never_starts_requests(owner) or (owner.lead.meaning.leaving and has_idle_requests)


def _unstarted_partner(
    waiter: Waiter, ours: Operation, owner: ProcessState
) -> tuple[str, str] | None:
    """The kind of the owner's request, and a line of evidence."""
    wanted, noun = ("send", "send") if ours.kind == "recv" else ("recv", "receive")
    library = library_of(owner)
    for theirs in library.unstarted if ours.kind else ():
        is_facing = theirs.kind == wanted and theirs.peer in (waiter.state.rank, "any")
        is_apart = communicators_differ((waiter.state, ours), (owner, theirs))
        if is_facing and not tags_differ(ours, theirs) and not is_apart:
            what = operation_text(theirs).replace(" to receive", " with")
            to = "to " if wanted == "send" else "of "
            return noun, f"{owner.name} has a persistent {noun} {to}{what} that is not active"
    made = _INIT_CALLS[wanted].intersection(library.called)
    if made and not library.unstarted and ours.kind and never_starts_requests(owner):
        return noun, f"{owner.name} has called {listed(sorted(made))}, and never MPI_Start"
    # MPICH frees them in MPI_Finalize.
    is_only_way = _PLAIN_CALLS[wanted].isdisjoint(library.called + library.never_called)
    if made and is_only_way and not library.unstarted and ours.kind and owner.lead.meaning.leaving:
        return noun, f"{owner.name} can make no {noun} but with {listed(sorted(made))}"
    return None


def near_match_fact(
    analysis: WaitAnalysis, envelopes: Envelopes, waiters: list[Waiter], core: set[Vertex]
) -> Fact | None:
    """A message that nobody receives differs in one thing from a receive that waits in vain."""
    matches = envelopes.near_matches(waiters)
    if not matches:
        return None
    difference, receive, message = first = matches[0]
    sender = analysis.launch.ranks.get(message.sender)
    is_being_sent = envelopes.is_being_sent(message)
    call = receive.state.lead.call
    is_posted = receive.is_only_posted
    other = message.receiver if difference == "destination" else receive.operation.peer
    values = {
        "pattern": _PATTERNS.get(difference, difference),
        "receiver": receive.state.name,
        "awaited_tag": str(receive.operation.tag),
        "location": "" if is_posted else place(receive.state.lead.site.location),
        "sender": f"rank {message.sender}",
        "sent_tag": str(message.tag),
        "peers": f"rank {other}",
        "other_location": place(sender.lead.site.location) if sender and is_being_sent else "",
        "message": "posted" if is_posted else "sending" if is_being_sent else "arrived",
    }
    if difference == "source" and call and call.after_wildcard:
        values["pattern"] = "wildcard"
    subjects = analysis.states_in(core)
    evidence = [line for match in matches[:MAX_LISTED] for line in _describe(match)]
    culprits = frozenset().union(*(match.suspects for match in matches))
    fact = Fact("messages", subjects, culprits, evidence + whereabouts(subjects), values)
    fact.waiters = core
    fact.confidence = "high" if _is_telling(analysis, envelopes, matches) else "medium"
    # No third rank's request, read or not, can be the partner of one that names its peer.
    involved = [waiter for waiter in waiters if waiter.state.rank in first.suspects]
    peers = (operation.peer for waiter in involved for operation in operations_of(waiter))
    fact.blame_is_certain = not is_being_sent or all(isinstance(peer, int) for peer in peers)
    return fact


def _is_telling(analysis: WaitAnalysis, envelopes: Envelopes, matches: list[NearMatch]) -> bool:
    """Whether the message cannot just be an early one, for a receive that is still to come."""
    difference, _, message = matches[0]
    sender, receiver = (analysis.launch.ranks.get(r) for r in (message.sender, message.receiver))
    if difference in _PATTERNS:
        has_gone_on = sender is not None and sender.lead.meaning.is_collective
        # With requests on either side, a sender at another line may be a whole exchange ahead.
        leads = [state.lead for state in (sender, receiver) if state]
        has_requests = any(lead.meaning.kind == "requests" for lead in leads)
        is_ahead = has_requests and len({lead.site.location for lead in leads}) > 1
        return has_gone_on or (envelopes.is_being_sent(message) and not is_ahead)
    if len(frozenset().union(*(match.suspects for match in matches))) > 1:
        return False
    is_both_ways = len({match.difference for match in matches}) > 1
    is_lost = difference == "destination" and receiver is not None and receiver.lead.meaning.leaving
    return is_both_ways or is_lost


def _describe(match: NearMatch) -> Iterator[str]:
    receive, message = match.receive, match.message
    on, its_on = "", ""
    if match.difference == "communicator":
        on, its_on = f" on {_group_text(receive.group)}", f" on {_group_text(message.group)}"
    verb = "has posted a receive for" if receive.is_only_posted else "waits for"
    yield f"{receive.state.name} {verb} {operation_text(receive.operation)}{on}"
    size = "" if message.size is None else f" ({size_text(message.size)})"
    route = f"from rank {message.sender} to rank {message.receiver}"
    yield f"nobody has received tag {message.tag}{size} {route}{its_on}"


def _group_text(group: Communicator) -> str:
    ranks = short_set(unfold(group.members or ""))
    return group.name or f"communicator {group.context} of ranks {ranks}"
