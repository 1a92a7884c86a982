"""Members of one collective that disagree on how much goes from one to another."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from hangscope.analysis.waiters import Waiter
from hangscope.model.capture import Call, Share

MAX_PAIRS = 200_000  # that are compared
MAX_DISAGREEMENTS = 1000


class Disagreement(NamedTuple):
    sender: int
    receiver: int
    sent: int  # bytes
    expected: int


def has_counts_per_rank(name: str) -> bool:
    """Say whether a collective is a `v` or `w` form, in which a count can be 0 for one
    rank alone."""
    return name.endswith(("v", "w"))


def calls_by_rank(waiters: Iterable[Waiter]) -> dict[int, Call]:
    return {rank: w.thread.call for w in waiters if w.thread.call for rank in w.ranks}


def disagreements(waiters: Sequence[Waiter]) -> list[Disagreement]:
    """Return the pairs of ranks in one collective whose counts for each other were read, and
    differ.
    """
    known = [call for w in waiters if (call := w.thread.call) and (call.sends or call.receives)]
    sizes = {
        share.size for call in known for share in (*(call.sends or ()), *(call.receives or ()))
    }
    if not known or (len(sizes) == 1 and not has_counts_per_rank(known[0].name)):
        return []
    calls, found = calls_by_rank(waiters), []
    for sender, receiver in dict.fromkeys(islice(_pairs(calls), MAX_PAIRS)):
        if sender != receiver and sender in calls and receiver in calls:
            sent = size_for(calls[sender].sends, receiver)
            expected = size_for(calls[receiver].receives, sender)
            if sent is not None and expected is not None and sent != expected:
                found.append(Disagreement(sender, receiver, sent, expected))
    return found[:MAX_DISAGREEMENTS]


def size_for(shares: Sequence[Share] | None, rank: int) -> int | None:
    """Return the bytes that the shares give to a rank, or None if they were not read."""
    if shares is None:
        return None
    return next((share.size for share in shares if share.first <= rank <= share.last), 0)


def is_like_the_rest(shares: Sequence[Share] | None, rank: int, own_rank: int) -> bool:
    """Say whether other ranks have shares too, and all of the same size as this rank's."""
    others = [s for s in shares or () if set(range(s.first, s.last + 1)[:3]) - {rank, own_rank}]
    return {share.size for share in others} == {size_for(shares, rank)}


def _pairs(calls: dict[int, Call]) -> Iterator[tuple[int, int]]:
    """Yield each sender and receiver that either of the two names."""
    for rank, call in calls.items():
        for share in call.sends or ():
            yield from ((rank, peer) for peer in range(share.first, share.last + 1))
        for share in call.receives or ():
            yield from ((peer, rank) for peer in range(share.first, share.last + 1))
