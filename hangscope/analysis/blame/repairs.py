"""What a repair is, what it costs, and which of several is the smallest."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hangscope.analysis.blame.needs import Deadlock, Message, Need, Ranks
from hangscope.analysis.diagnosis import Confidence, History

MAX_TRIED = 200
MAX_WORK = 400_000  # repairs that are tried, times needs; so a large job tries only a few


@dataclass(eq=False)
class Repair:
    """One change to the program, which some ranks would all make at one line."""

    culprits: Ranks
    fact: str  # `collectives` or `messages`
    values: dict[str, str]  # of that fact
    evidence: list[str] = field(default_factory=list)
    supplies: dict[Need, Ranks] = field(default_factory=dict)  # these ranks then do their part
    removes: set[Need] = field(default_factory=set)  # these are then met, or no longer there
    covers: set[Need] = field(default_factory=set)  # its assumptions include these positions
    is_one_of: bool = False  # one of the culprits is enough, and nothing tells which
    conflicts: int = 0  # pieces of evidence that speak against it
    assumptions: int = 0  # that it makes about unknown positions
    wins_ties: bool = False  # as where a condition on the culprits' numbers guards the call
    is_indirect: bool = False  # the argument that it changes was inferred, and not read
    is_from_history: bool = False  # it undoes a difference that was recorded before the hang
    history: History | None = None
    detail: int = 0  # how much its words say. Of equal repairs, the most detailed is reported

    @property
    def cause(self) -> tuple[str, str]:
        return self.fact, self.values.get("pattern", "")


class Cost(NamedTuple):
    """The size of a repair. Each field counts only between repairs that are equal before it."""

    edits: int  # with those that would still be needed after it
    conflicts: int
    ranks: int
    assumptions: int  # its own, and that messages of unknown fate will find their other ends
    loses_ties: bool


class Choice(NamedTuple):
    smallest: list[Repair]  # several in a tie
    cost: Cost
    runner_up: Cost | None  # of the smallest repair that tells another story

    @property
    def culprits(self) -> Ranks:
        return frozenset().union(*(repair.culprits for repair in self.smallest))

    @property
    def confidence(self) -> Confidence:
        """It is high if the repair explains everything, and no other story comes close."""
        ours, theirs = self.cost, self.runner_up
        has_rival = len({repair.cause for repair in self.smallest}) > 1
        is_close = theirs and theirs[:3] == ours[:3] and theirs.assumptions < ours.assumptions + 2
        # One with fewer culprits may have lost only through evidence that was misread.
        is_close = is_close or (theirs and theirs.edits == ours.edits and theirs.ranks < ours.ranks)
        is_incomplete = ours.edits > 1 or ours.conflicts or self.smallest[0].assumptions > 1
        is_incomplete = is_incomplete or self.smallest[0].is_indirect
        return "medium" if has_rival or is_close or is_incomplete else "high"


def with_shared_repairs(repairs: Iterable[tuple[Hashable, Repair]]) -> list[Repair]:
    """Return the repairs, and for those with the same key, one more that makes them all at once."""
    by_key = defaultdict(list)
    by_culprits = defaultdict(list)
    for key, repair in repairs:
        by_key[key].append(repair)
        by_culprits[key, repair.culprits].append(repair)
    groups = dict.fromkeys(map(tuple, (*by_culprits.values(), *by_key.values())))
    shared = [_joined(alike) for alike in groups if len(alike) > 1]
    return [*shared, *(repair for alike in by_key.values() for repair in alike[:8])]


def _joined(repairs: tuple[Repair, ...]) -> Repair:
    return replace(
        repairs[0],
        culprits=frozenset().union(*(repair.culprits for repair in repairs)),
        evidence=[line for repair in repairs[:4] for line in repair.evidence],
        supplies={need: ranks for repair in repairs for need, ranks in repair.supplies.items()},
        removes=set().union(*(repair.removes for repair in repairs)),
        conflicts=max(repair.conflicts for repair in repairs),
        assumptions=max(repair.assumptions for repair in repairs),
        wins_ties=all(repair.wins_ties for repair in repairs),
    )


def choose(deadlock: Deadlock, repairs: list[Repair]) -> Choice | None:
    """Return the smallest of the repairs, or None if there are none."""
    if not repairs:
        return None
    affordable = min(MAX_TRIED, max(4, MAX_WORK // len(deadlock.needs)))
    if len(repairs) > affordable:
        repairs = sorted(repairs, key=lambda r: (r.conflicts, len(r.culprits)))[:affordable]
    costs = {repair: cost_of(deadlock, repair) for repair in repairs}
    ranked = sorted(repairs, key=lambda repair: (costs[repair], -repair.detail))
    cost = costs[ranked[0]]
    choice = Choice([repair for repair in ranked if costs[repair] == cost], cost, None)
    culprits, rest = choice.culprits, ranked[len(choice.smallest) :]
    rivals = (r for r in rest if r.cause != ranked[0].cause or not r.culprits <= culprits)
    return choice._replace(runner_up=next(map(costs.get, rivals), None))


def cost_of(deadlock: Deadlock, repair: Repair) -> Cost:
    """Play the job on after the repair, and count what would still not match."""
    broken: set[Hashable] = set()  # the lines that need an edit of their own
    doubtful: dict[Hashable, int] = {}  # the messages whose other end may never come
    awaited: dict[Need, Ranks] = {}
    for need in deadlock.needs:
        supplied = repair.supplies.get(need)
        if need in repair.removes or (supplied and need.any_of):
            continue
        coming, past = need.before | need.unknown, need.past
        if supplied:
            coming, past = coming - supplied, past - supplied
        if past and not (need.any_of and coming):
            broken.add(need.line)
        elif (
            isinstance(need, Message)
            and coming
            and coming <= need.unknown
            and need not in repair.covers
        ):
            doubtful[need.line] = 1 + need.lacks_other_end
        awaited[need] = coming
    return Cost(
        edits=1 + len(broken) + _is_still_stuck(deadlock, awaited),
        conflicts=repair.conflicts,
        ranks=1 if repair.is_one_of else len(repair.culprits),
        assumptions=repair.assumptions + sum(doubtful.values()),
        loses_ties=not repair.wins_ties,
    )


def _is_still_stuck(deadlock: Deadlock, awaited: dict[Need, Ranks]) -> bool:
    """Free the ranks one by one. A free rank does its part in all that `awaited` lists it for."""
    needs_left = {
        rank: 1 if rank in deadlock.content_with_one else len(needs)
        for rank, needs in deadlock.needs_of.items()
    }
    parts_left: dict[Need, int] = {}
    waiting_for = defaultdict(list)
    for need, ranks in awaited.items():
        held = [rank for rank in ranks if rank in needs_left]
        is_served = need.any_of and len(held) < len(ranks)
        if held and not is_served:
            parts_left[need] = 1 if need.any_of else len(held)
            for rank in held:
                waiting_for[rank].append(need)
    met = [need for need in deadlock.needs if need not in parts_left]
    for need in met:
        for rank in need.inside:
            needs_left[rank] -= 1
            for other in waiting_for[rank] if needs_left[rank] == 0 else ():
                parts_left[other] -= 1
                if parts_left[other] == 0:
                    met.append(other)
    return any(count > 0 for count in needs_left.values())
