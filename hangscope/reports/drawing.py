"""The part of the wait graph that is worth drawing, for HTML, Mermaid and DOT alike."""

from collections import defaultdict
from dataclasses import dataclass

from hangscope.analysis.diagnosis import Diagnosis, Edge, Group
from hangscope.model.ranksets import shortened
from hangscope.reports.text import one_line

MAX_BOXES = 20
MAX_ARROWS = 60
MAX_LABEL = 44


@dataclass
class Box:
    group: int  # into Diagnosis.groups
    lines: list[str]
    culprit: bool
    is_ranks: bool  # as opposed to a lock, a pipe or a helper


@dataclass
class Drawing:
    boxes: list[Box]
    arrows: list[Edge]
    left_out: str  # a sentence, or nothing


def drawing_of(diagnosis: Diagnosis) -> Drawing:
    groups = diagnosis.groups
    kept = _nearest_to_the_cause(groups, diagnosis.edges)
    # One arrow a pair; an observed wait outweighs an inferred one.
    pairs = {
        (edge.waiter, edge.target): edge
        for edge in sorted(diagnosis.edges, key=lambda edge: not edge.inferred)
        if edge.waiter in kept and edge.target in kept
    }
    arrows = [pairs[pair] for pair in sorted(pairs, key=lambda pair: (min(pair), pair))]
    omitted = {"groups": len(groups) - len(kept), "waits": len(arrows) - MAX_ARROWS}
    left_out = " and ".join(f"{count} more {what}" for what, count in omitted.items() if count > 0)
    boxes = [
        Box(at, _lines(groups[at]), groups[at].culprit, bool(groups[at].ranks))
        for at in sorted(kept)
    ]
    return Drawing(boxes, arrows[:MAX_ARROWS], left_out and f"Not drawn: {left_out}.")


def ranks_label(folded: str, count: int, limit: int = 24) -> str:
    return f"rank{'s' * (count != 1)} {shortened(folded, count, limit)}"


def _nearest_to_the_cause(groups: list[Group], edges: list[Edge]) -> set[int]:
    culprits = {at for at, group in enumerate(groups) if group.culprit}
    beside: dict[int, bool] = defaultdict(bool)
    for edge in edges:
        beside[edge.waiter] |= edge.target in culprits
        beside[edge.target] |= edge.waiter in culprits
    ranked = sorted(
        range(len(groups)),
        key=lambda at: (
            at not in culprits,
            not beside[at],
            groups[at].count > 0,
            -groups[at].count,
        ),
    )
    return set(ranked[:MAX_BOXES])


def _lines(group: Group) -> list[str]:
    part = " (culprit)" if group.culprit else " (victim)" if group.victim else ""
    title = ranks_label(group.ranks, group.count) + part
    lines = (title if group.ranks else "", group.doing, group.where)
    return [one_line(line, MAX_LABEL) for line in lines if line] or ["?"]
