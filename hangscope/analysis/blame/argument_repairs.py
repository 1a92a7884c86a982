"""The repairs of a send and a receive that would match but for one argument."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from hangscope.analysis.blame.needs import Deadlock, Message
from hangscope.analysis.blame.repairs import Repair, with_shared_repairs
from hangscope.analysis.blame.routes import Step
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.wording import operation_text, short_set, size_text
from hangscope.model.capture import Communicator
from hangscope.model.ranksets import unfold

MAX_RECEIVES = 2000
MAX_SENDS = 64  # that are compared with one receive


def argument_repairs(deadlock: Deadlock) -> list[Repair]:
    to, sent_by = defaultdict(list), defaultdict(list)
    for message in deadlock.messages:
        if message.operation.kind == "send" and _is_read(message):
            to[message.operation.peer].append(message)
            sent_by[message.rank].append(message)
    everything = [send for sends in sent_by.values() for send in sends][:MAX_SENDS]
    receives = (m for m in deadlock.messages if to and m.operation.kind == "recv" and _is_read(m))
    repairs: list[tuple[Hashable, Repair]] = []
    for receive in list(receives)[:MAX_RECEIVES]:
        peer = receive.operation.peer
        sends = [*to[receive.rank], *(sent_by[peer] if isinstance(peer, int) else everything)]
        for send in list(dict.fromkeys(sends))[:MAX_SENDS]:
            if (send.inside or receive.inside) and (argument := _only_difference(receive, send)):
                repairs += _repairs_of(deadlock, argument, receive, send)
    return with_shared_repairs(repairs)


def _is_read(message: Message) -> bool:
    return None not in (message.operation.peer, message.operation.tag)


def _only_difference(receive: Message, send: Message) -> str | None:
    """Return the one argument in which the two differ, as the fact's `pattern` calls it."""
    contexts = {receive.group.context, send.group.context}
    is_same_group = None not in contexts and receive.group == send.group
    differences = {
        "tags": receive.operation.tag not in (send.operation.tag, "any"),
        "communicators": None not in contexts and not is_same_group,
        "destination": send.operation.peer != receive.rank,
        "source": receive.operation.peer not in (send.rank, "any"),
    }
    found = [name for name, differs in differences.items() if differs]
    return found[0] if len(found) == 1 and (None not in contexts or found == ["tags"]) else None


def _repairs_of(
    deadlock: Deadlock, argument: str, receive: Message, send: Message
) -> Iterator[tuple[Hashable, Repair]]:
    """A wrong peer is the fault of its own rank. Of two tags or communicators, either may be."""
    values = _values(argument, receive, send)
    ends = {"destination": [send], "source": [receive]}.get(argument, [receive, send])
    if pattern := _taken_by_wildcard(deadlock, argument, receive):
        values["pattern"], ends = pattern, [receive]
        if receive.is_taken_by_any_tag if argument == "tags" else receive.is_taken_by_any_source:
            values["taken_by"] = receive.taken_by
    # Where each has its own partner ahead, the two are the same call in different orders.
    are_swapped = send.inside and receive.inside and send.before and receive.before
    is_for_later = bool(send.before or (receive.before and not receive.any_of))
    for end in ends:
        repair = Repair(frozenset([end.rank]), "messages", values, _evidence(values, receive, send))
        repair.removes, repair.detail = {receive, send}, 3
        repair.conflicts = is_for_later and not (are_swapped and len(ends) == 2)
        repair.assumptions = bool(end.inside and end.thread.site.via)
        # The source shows that the awaited send was skipped, and the other may be a later one.
        repair.assumptions += 2 * bool(receive.left_it_out and not send.lacks_other_end)
        if end is receive and len(ends) == 2:
            # The receive as it is has taken the messages of other ranks.
            repair.conflicts += bool(receive.any_of and receive.have_sent - {send.rank})
        yield (argument, end is send, receive.line, send.operation.tag), repair


def _taken_by_wildcard(deadlock: Deadlock, argument: str, receive: Message) -> str | None:
    """Return a pattern if an earlier receive of the rank may have taken the awaited message."""
    if argument == "tags":
        earlier = _earlier_receives(deadlock, receive)
        takes_any_tag = receive.is_taken_by_any_tag or any(step.tag == "any" for step in earlier)
        return "any-tag" if receive.have_sent and takes_any_tag else None
    return "wildcard" if argument == "source" and has_used_wildcard(deadlock, receive) else None


def has_used_wildcard(deadlock: Deadlock, receive: Message) -> bool:
    """Say whether a rank may have received that tag from MPI_ANY_SOURCE before."""
    if receive.is_taken_by_any_source:
        return True
    if not deadlock.routes.of(receive.rank):
        return bool(receive.thread.call and receive.thread.call.after_wildcard)
    tags = (None, "any", receive.operation.tag)
    return any(s.peer == "any" and s.tag in tags for s in _earlier_receives(deadlock, receive))


def _earlier_receives(deadlock: Deadlock, receive: Message) -> list[Step]:
    steps = (step for step in deadlock.routes.of(receive.rank) if step.call.order == "earlier")
    return [step for step in steps if step.meaning.kind == "recv" and step.is_taken is not False]


def _values(argument: str, receive: Message, send: Message) -> dict[str, str]:
    other = send.operation.peer if argument == "destination" else receive.operation.peer
    return {
        "pattern": argument,
        "receiver": f"rank {receive.rank}",
        "awaited_tag": str(receive.operation.tag),
        "location": place(receive.thread.site.location) if receive.inside else "",
        "sender": f"rank {send.rank}",
        "sent_tag": str(send.operation.tag),
        "peers": f"rank {other}",
        "other_location": place(send.thread.site.location) if send.inside else "",
        "message": "posted" if not receive.inside else "sending" if send.inside else "arrived",
    }


def _evidence(values: dict[str, str], receive: Message, send: Message) -> list[str]:
    on, its_on = "", ""
    if values["pattern"] == "communicators":
        on, its_on = f" on {_group_text(receive.group)}", f" on {_group_text(send.group)}"
    verb = "waits for" if receive.inside else "has posted a receive for"
    size = "" if send.operation.size is None else f" ({size_text(send.operation.size)})"
    route = f"from rank {send.rank} to rank {send.operation.peer}"
    return [
        *(receive.evidence if receive.taken_by else ()),
        f"rank {receive.rank} {verb} {operation_text(receive.operation)}{on}",
        f"nobody has received tag {send.operation.tag}{size} {route}{its_on}",
    ]


def _group_text(group: Communicator) -> str:
    ranks = short_set(unfold(group.members or ""))
    return group.name or f"communicator {group.context} of ranks {ranks}"
