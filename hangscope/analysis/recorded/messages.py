"""What the counts of sends and receives say of a message that never came."""

from itertools import pairwise

from msgspec.structs import replace

from hangscope.analysis.blame.needs import NOBODY, Message
from hangscope.analysis.job.wording import listed, plural
from hangscope.analysis.recorded.histories import Histories, is_same
from hangscope.analysis.recorded.wording import call_place
from hangscope.model.calls import meaning_of
from hangscope.model.capture import Communicator, RecordedCall

MAX_MESSAGES = 256


def add_counts(histories: Histories, messages: list[Message]) -> None:
    """Add to each stuck receive whether its message was sent, and which receive then took it."""
    for message in messages[:MAX_MESSAGES] if histories.recorded else ():
        peer, tag = message.operation.peer, message.operation.tag
        is_receive = message.inside and message.operation.kind == "recv"
        is_counted = "robe" not in message.thread.doing  # a probe is not
        if is_receive and is_counted and isinstance(peer, int) and isinstance(tag, int):
            _count(histories, message, peer, tag)


def _count(histories: Histories, message: Message, peer: int, tag: int) -> None:
    rank = message.rank
    receives = [
        call
        for call in _calls_on(histories, rank, message.group, "recv")
        if call.peer in (peer, "any") and call.tag in (tag, "any")
    ]
    sends = _calls_on(histories, peer, message.group, "send")
    sends = [call for call in sends if (call.peer, call.tag) == (rank, tag)]
    if not histories.of(rank).has_all_messages or not all(map(_is_one_message, receives + sends)):
        return
    wildcards = [call for call in receives if "any" in (call.peer, call.tag)]
    sent = sum(call.count or 0 for call in sends)
    asked = sum(call.count or 0 for call in receives if call not in wildcards)
    counts = (
        f"rank {peer} has sent {sent:,} {plural('message', sent)} with tag {tag} to rank {rank}, "
        f"which has asked for {asked:,}"
    )
    if wildcards and 0 < asked <= sent:
        places = (f"{c.name} at {call_place(histories, rank, c)}" for c in reversed(wildcards))
        message.taken_by = listed(places, " or ", most=2)
        message.is_taken_by_any_source = all(call.peer == "any" for call in wildcards)
        message.is_taken_by_any_tag = all(call.tag == "any" for call in wildcards)
        message.have_sent, message.left_it_out = frozenset([peer]), NOBODY
        message.unknown, message.before = message.unknown | message.before, NOBODY
        message.evidence = (f"{counts} by name, so the wildcard of {message.taken_by} took one",)
    elif not wildcards and 0 < sent < asked and histories.of(peer).has_all_messages:
        last = call_place(histories, peer, sends[-1])
        message.evidence = (*message.evidence, f"{counts}; the last was sent at {last}")
        if _has_passed_its_send(histories.of(peer).recent, sends[-1]):
            message.have_sent = message.left_it_out = message.past = frozenset([peer])
            message.before = message.unknown = NOBODY
            skipped = f"rank {peer} has gone round its loop without the send at {last}"
            message.evidence = (skipped, counts)


def _has_passed_its_send(recent: tuple[RecordedCall, ...], send: RecordedCall) -> bool:
    """Say whether a rank has done all that lay between its last sends, and begun that anew."""
    places = [at for at, call in enumerate(recent) if replace(call, count=send.count) == send][-3:]
    # A collective may rightly come from another line in each round.
    steps = [
        (call.name, call.communicator, call.kind and (call.peer, call.stack)) for call in recent
    ]
    if len(places) < 3:
        return False
    earlier, usual = (steps[start + 1 : end] for start, end in pairwise(places))
    since = steps[places[-1] + 1 :]
    return bool(usual) and earlier == usual and since[: len(usual) + 1] == [*usual, usual[0]]


def _calls_on(
    histories: Histories, rank: int, group: Communicator, kind: str
) -> list[RecordedCall]:
    calls = (call for call in histories.of(rank).messages if call.kind == kind)
    return [call for call in calls if is_same(histories.group_of(rank, call), group)]


def _is_one_message(call: RecordedCall) -> bool:
    """A persistent request stands for any number of messages, and a poll perhaps for none."""
    return not call.name.endswith("_init") and not meaning_of(call.name).polls
