"""Finding where one rank's sequence of collectives got out of step with another's.

A call is a number whose low bits are its *kind*, which is its function and root. The rest is the
line that made it. Two ranks of a correct program agree on the kind of every call. They may differ
in the line, so a difference there counts only as the cost of an explanation.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple

KIND_BITS = 24
KIND_MASK = (1 << KIND_BITS) - 1
MAX_SHIFT = 8  # calls that one fault adds at one time
MAX_LINES_TRIED = 16
MAX_PLACES = 256
_QUICK_CHECK = 32
Calls = Sequence[int]
Pair = tuple[int, int]


class Shift(NamedTuple):
    """Calls that only the longer of two sequences has."""

    is_ours: bool  # the first sequence is the longer one
    place: int  # of the first of those calls
    calls: tuple[int, ...]
    times: int  # their number in all, which is more than `calls` has if the fault recurs
    cost: int  # the different pairs of lines that would still be matched with each other
    is_sure: bool  # the lines that it brings back into step are seen to belong together

    @property
    def size(self) -> int:
        """How much it assumes. A fault that recurs counts as one of two calls."""
        calls = len(self.calls) if self.times == len(self.calls) else 2
        return calls + self.cost + 2 * (not self.is_sure)


def first_conflict(ours: Calls, theirs: Calls) -> int | None:
    """Return the first place at which the two made different kinds of call."""
    return min((at for pair, at in _unlike(ours, theirs).items() if _clash(pair)), default=None)


def find_shift(ours: Calls, theirs: Calls) -> Shift | None:
    """Return the smallest fault that explains the two better than their being in step does."""
    unlike = _unlike(ours, theirs)
    if not unlike:
        return None
    has_conflict = any(map(_clash, unlike))
    mirrored = {(b, a): at for (a, b), at in unlike.items()}
    found: list[Shift] = []
    for calls in range(1, MAX_SHIFT + 1):
        if all(shift.size > calls for shift in found):
            found += _added_once(ours, theirs, unlike, calls, True)
            found += _added_once(theirs, ours, mirrored, calls, False)
    if has_conflict and all(shift.size > 2 for shift in found):
        found += _added_repeatedly(ours, theirs, unlike)
    # Of equal explanations, the latest claims the least.
    best = min(found, key=lambda shift: (shift.size, -shift.place), default=None)
    if best and (has_conflict or (best.is_sure and best.cost < len(unlike))):
        return best
    return None


def _clash(pair: Pair) -> bool:
    return bool((pair[0] ^ pair[1]) & KIND_MASK)


def _unlike(ours: Calls, theirs: Calls, last: bool = False) -> dict[Pair, int]:
    """Return each pair of different calls that face each other, with its first or last place."""
    places = list(compress(count(), map(ne, ours, theirs)))
    return {(ours[at], theirs[at]): at for at in (places if last else reversed(places))}


def _added_once(
    longer: Calls, shorter: Calls, unlike: dict[Pair, int], size: int, is_ours: bool
) -> Iterator[Shift]:
    """Yield the best place, if there is one, at which `longer` has `size` calls too many."""
    end = min(len(longer) - size, len(shorter))
    limit = min([end, *(at for pair, at in unlike.items() if _clash(pair))])
    near = range(max(limit, end - _QUICK_CHECK), end)
    if limit < 0 or any(_clash((longer[at + size], shorter[at])) for at in near):
        return
    after = _unlike(longer[size:], shorter, last=True)
    earliest = max((at + 1 for pair, at in after.items() if _clash(pair)), default=0)
    places = sorted(at for at in {limit, *unlike.values()} if earliest <= at <= limit)[-MAX_PLACES:]
    # Dropping all that is left would fit any two sequences, so that needs a reason of its own.
    if end in places and not _leaves_the_usual_way(longer, shorter, end):
        places.remove(end)

    def left_unlike(place: int) -> set[Pair]:
        before = {pair for pair, at in unlike.items() if at < place}
        return before | {pair for pair, at in after.items() if at >= place}

    costs = {place: len(left_unlike(place)) for place in places}
    best = [place for place, cost in costs.items() if cost == min(costs.values())]
    if best:
        place, calls = best[-1], tuple(longer[best[-1] : best[-1] + size])
        mended = unlike.keys() - left_unlike(place)
        is_sure = len(best) == 1 and place < end
        is_sure = is_sure and _belong_together(mended, longer, shorter, place, calls)
        yield Shift(is_ours, place, calls, size, costs[place], is_sure)


def _leaves_the_usual_way(longer: Calls, shorter: Calls, place: int) -> bool:
    """Say whether `longer` goes to a line of its own, where `shorter` goes to one that both use."""
    is_usual = place < len(shorter) and shorter[place] in longer[:place]
    return is_usual and longer[place] not in shorter


def _belong_together(
    pairs: set[Pair], longer: Calls, shorter: Calls, place: int, added: tuple[int, ...]
) -> bool:
    """Say whether each side had made its calls of these pairs before the fault, and so in step.

    Otherwise the ranks may rightly take turns at two lines. A call that only the longer side ever
    makes needs no such evidence.
    """
    ours, theirs = set(longer[:place]), set(shorter[:place])
    own = {call for call in added if call not in shorter}
    alike = [pair for pair in pairs if not _clash(pair)]
    if own.issuperset(added) and len(alike) < len(pairs):
        return True
    return all((a in ours or a in own) and b in theirs for a, b in alike)


def _added_repeatedly(ours: Calls, theirs: Calls, unlike: dict[Pair, int]) -> Iterator[Shift]:
    """Yield each line without whose calls the two would be in step."""
    earliest_first = sorted(unlike, key=unlike.__getitem__)
    lines = dict.fromkeys(call for pair in earliest_first for call in pair)
    for call in list(lines)[:MAX_LINES_TRIED]:
        kept = [list(compress(count(), map(call.__ne__, side))) for side in (ours, theirs)]
        rest = _unlike([ours[at] for at in kept[0]], [theirs[at] for at in kept[1]])
        common = min(map(len, kept))
        if not common or any(map(_clash, rest)):
            continue
        surplus = kept[0][common - 1] - kept[1][common - 1]
        place = min(at for pair, at in unlike.items() if call in pair)
        longer, shorter = (ours, theirs) if surplus > 0 else (theirs, ours)
        adds_no_pair = all(unlike.get(pair, place) < place for pair in rest)
        if abs(surplus) > 1 and longer[place] == call and (adds_no_pair or call in shorter):
            mended = {(a, b) if surplus > 0 else (b, a) for a, b in unlike.keys() - rest.keys()}
            is_sure = adds_no_pair and _belong_together(mended, longer, shorter, place, (call,))
            yield Shift(surplus > 0, place, (call,), abs(surplus), len(rest), is_sure)
