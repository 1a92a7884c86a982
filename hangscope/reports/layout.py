"""Where the boxes and arrows of a drawing go, in pixels.

The boxes stand in one column with the culprit on top, so that the page opens on it at any width.
An arrow between neighbours goes straight. Any other runs in a vertical lane to the right of the
column, which it shares with the arrows of its kind that lead to the same box.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hangscope.analysis.diagnosis import Edge
from hangscope.reports.drawing import Box, Drawing

CHARACTER_WIDTH = 7.9  # of the page's 13 px monospace
LINE_HEIGHT = 18
PADDING = 12
BOX_GAP = 40
LANE_GAP = 14
CORNER = 6  # the radius of a bend, which tells an arrow that joins a lane from one that crosses it


@dataclass
class PlacedBox:
    box: Box
    x: float  # of its centre, as is the next
    y: float
    width: float
    height: float

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2


@dataclass
class PlacedArrow:
    edge: Edge
    path: str  # for SVG
    label: str
    x: float  # of the label's left end
    y: float  # of its middle


@dataclass
class Layout:
    width: float
    height: float
    boxes: list[PlacedBox]
    arrows: list[PlacedArrow]


@dataclass(frozen=True)
class _Lane:
    """What the arrows that share a lane have in common."""

    target: int
    inferred: bool
    any_of: bool


def layout_of(drawing: Drawing) -> Layout:
    order = _top_to_bottom(drawing)
    row = {box.group: at for at, box in enumerate(order)}
    straight = [a for a in drawing.arrows if abs(row[a.waiter] - row[a.target]) == 1]
    lanes: dict[_Lane, list[Edge]] = defaultdict(list)
    # What meets each box on its right side: the lanes that arrive, and the arrows that leave.
    ports: dict[int, list[_Lane | Edge]] = defaultdict(list)
    for arrow in drawing.arrows:
        if arrow not in straight:
            lanes[_Lane(arrow.target, arrow.inferred, arrow.any_of)].append(arrow)
            ports[arrow.waiter].append(arrow)
    for lane in lanes:
        ports[lane.target].insert(0, lane)

    widest_label = max((_text_width(drawing.label(arrow)) for arrow in straight), default=0)
    widest_line = max(_text_width(line) for box in order for line in box.lines)
    width = max(widest_line + 2 * PADDING, 2 * (widest_label + 2 * PADDING))
    boxes, top = {}, 0.0
    for box in order:
        height = LINE_HEIGHT * max(len(box.lines), len(ports[box.group])) + PADDING
        boxes[box.group] = PlacedBox(box, width / 2, top + height / 2, width, height)
        top += height + BOX_GAP
    port_heights = {
        port: boxes[group].top + boxes[group].height * (at + 0.5) / len(its)
        for group, its in ports.items()
        for at, port in enumerate(its)
    }

    layout = Layout(width, top - BOX_GAP, list(boxes.values()), [])
    layout.arrows += [_straight_arrow(arrow, boxes, drawing.label(arrow)) for arrow in straight]
    labels = (drawing.label(arrow) for arrows in lanes.values() for arrow in arrows)
    first_lane = width + max(map(_text_width, labels), default=0) + 2 * PADDING
    for lane, position in _lane_positions(lanes, port_heights):
        x = first_lane + position * LANE_GAP
        layout.width = max(layout.width, x)
        for arrow in lanes[lane]:
            start = port_heights[arrow]
            path = _path_through_lane(width, x, start, port_heights[lane])
            layout.arrows.append(PlacedArrow(arrow, path, drawing.label(arrow), width + 8, start))
    return layout


def _top_to_bottom(drawing: Drawing) -> list[Box]:
    """Order the boxes depth first from the culprits, so that most lie below what they wait for."""
    boxes = {box.group: box for box in drawing.boxes}
    waiting = {arrow.waiter for arrow in drawing.arrows}
    order: dict[int, Box] = {}

    def visit(group: int) -> None:
        if group not in order:
            order[group] = boxes[group]
            waiters = [arrow.waiter for arrow in drawing.arrows if arrow.target == group]
            targets = [arrow.target for arrow in drawing.arrows if arrow.waiter == group]
            for neighbour in (*waiters, *targets):
                visit(neighbour)

    for group in sorted(boxes, key=lambda group: (not boxes[group].culprit, group in waiting)):
        visit(group)
    return list(order.values())


def _lane_positions(
    lanes: dict[_Lane, list[Edge]], port_heights: dict[_Lane | Edge, float]
) -> Iterator[tuple[_Lane, int]]:
    """Give each lane, the shortest first, the innermost position that is free along its length."""
    spans = {}
    for lane, arrows in lanes.items():
        heights = [port_heights[lane], *(port_heights[arrow] for arrow in arrows)]
        spans[lane] = min(heights), max(heights)
    placed: list[tuple[int, float, float]] = []
    for lane in sorted(spans, key=lambda lane: spans[lane][1] - spans[lane][0]):
        top, bottom = spans[lane]
        taken = {position for position, start, end in placed if start <= bottom and top <= end}
        position = min(set(range(len(taken) + 1)) - taken)
        placed.append((position, top, bottom))
        yield lane, position


def _straight_arrow(arrow: Edge, boxes: dict[int, PlacedBox], label: str) -> PlacedArrow:
    """Place an arrow that points up near the left edge, and one that points down in the middle."""
    waiter, target = boxes[arrow.waiter], boxes[arrow.target]
    if target.y < waiter.y:
        x, start, end = 1.5 * PADDING, waiter.top, target.bottom
    else:
        x, start, end = waiter.x + PADDING, waiter.bottom, target.top
    return PlacedArrow(arrow, f"M{x:g},{start:g} V{end:g}", label, x + 8, (start + end) / 2)


def _path_through_lane(edge: float, lane: float, start: float, end: float) -> str:
    """Return the path from the column's `edge` out to a lane, along it, and back."""
    bend = CORNER if end > start else -CORNER
    return (
        f"M{edge:g},{start:g} H{lane - CORNER:g} q{CORNER},0 {CORNER},{bend} "
        f"V{end - bend:g} q0,{bend} {-CORNER},{bend} H{edge:g}"
    )


def _text_width(text: str) -> int:
    return round(CHARACTER_WIDTH * len(text))
