"""The part of the wait graph that is worth drawing, for HTML, Mermaid and DOT alike."""

from collections import defaultdict
from dataclasses import dataclass

from hangscope.analysis.diagnosis import Diagnosis, Edge, Group
from hangscope.analysis.job.wording import listed
from hangscope.reports.groups import doing_label, ranks_label, where_label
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
    victim: bool


@dataclass
class Drawing:
    boxes: list[Box]
    arrows: list[Edge]
    left_out: str  # a sentence, or nothing
    tags: dict[tuple[int, int], str]  # of the messages that a group awaits of another

    def label(self, arrow: Edge) -> str:
        return self.tags.get((arrow.waiter, arrow.target), "")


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
        Box(at, _lines(groups[at]), groups[at].culprit, bool(groups[at].ranks), groups[at].victim)
        for at in sorted(kept)
    ]
    left_out = left_out and f"Not drawn: {left_out}."
    return Drawing(boxes, arrows[:MAX_ARROWS], left_out, _tags(diagnosis))


def _tags(diagnosis: Diagnosis) -> dict[tuple[int, int], str]:
    messages = [
        (rank.group, message.peer, message.tag)
        for rank in diagnosis.ranks
        if rank.call
        for message in rank.call.requests or (rank.call,)
        if message.tag is not None
    ]
    group_of = {rank.rank: rank.group for rank in diagnosis.ranks} if messages else {}
    choices: dict[int, list[int]] = defaultdict(list)
    for edge in diagnosis.edges:
        choices[edge.waiter] += [edge.target] * edge.any_of
    tags: dict[tuple[int, int], set[int | str]] = defaultdict(set)
    for group, peer, tag in messages:
        for target in [group_of.get(peer, -1)] if isinstance(peer, int) else choices[group]:
            tags[group, target].add(tag)
    return {pair: _tags_label(its) for pair, its in tags.items()}


def _tags_label(tags: set[int | str]) -> str:
    if "any" in tags:
        return "any tag"
    return one_line(f"tag{'s' * (len(tags) > 1)} {listed(map(str, sorted(tags)), most=2)}", 40)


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
    lines = (title if group.ranks else group.who or "", doing_label(group), where_label(group))
    return [one_line(line, MAX_LABEL) for line in lines if line] or ["?"]
