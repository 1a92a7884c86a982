"""Where the boxes and arrows of a drawing go, in pixels.

Graphviz gets sizes and no text. So it never loads fonts, which can take seconds and print
warnings, and a stranger's text never reaches native code.
"""

from dataclasses import dataclass

import pygraphviz

from hangscope.analysis.diagnosis import Edge
from hangscope.reports.drawing import Box, Drawing

INCH = 72
CHARACTER_WIDTH = 7.9  # of the page's 13 px monospace
LINE_HEIGHT = 18
PADDING = 12


@dataclass
class PlacedBox:
    box: Box
    x: float  # of its centre, as is the next
    y: float
    width: float
    height: float


@dataclass
class PlacedArrow:
    edge: Edge
    path: str  # for SVG
    label: str
    x: float  # of the label's centre, as is the next
    y: float


@dataclass
class Layout:
    width: float
    height: float
    boxes: list[PlacedBox]
    arrows: list[PlacedArrow]


def layout_of(drawing: Drawing) -> Layout:
    # From top to bottom, a few boxes also fit a phone.
    graph = pygraphviz.AGraph(directed=True, nodesep=0.35, ranksep=0.9 if drawing.tags else 0.5)
    for box in drawing.boxes:
        width = CHARACTER_WIDTH * max(map(len, box.lines)) + 2 * PADDING
        height: float = LINE_HEIGHT * len(box.lines) + PADDING
        graph.add_node(box.group, label="", shape="box", width=width / INCH, height=height / INCH)
    for arrow in drawing.arrows:
        graph.add_edge(arrow.waiter, arrow.target, arrowhead="none")

    boxes = {str(box.group): box for box in drawing.boxes}
    arrows = {(str(arrow.waiter), str(arrow.target)): arrow for arrow in drawing.arrows}
    layout = Layout(0, 0, [], [])
    for line in graph.draw(format="plain", prog="dot").decode().splitlines():
        kind, *words = line.split()
        if kind == "graph":
            layout.width, layout.height = _pixels(words[1:3])
        elif kind == "node":
            x, y, width, height = _pixels(words[1:5])
            layout.boxes.append(PlacedBox(boxes[words[0]], x, layout.height - y, width, height))
        elif kind == "edge":
            numbers = _pixels(words[3 : 3 + 2 * int(words[2])])
            points = [
                (x, layout.height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)
            ]
            edge = arrows[words[0], words[1]]
            layout.arrows.append(_placed_arrow(edge, points, drawing.label(edge)))
    for placed in layout.arrows:
        layout.width = max(layout.width, placed.x + CHARACTER_WIDTH * len(placed.label) / 2)
    return layout


def _placed_arrow(edge: Edge, points: list[tuple[float, float]], label: str) -> PlacedArrow:
    start, *curve = (f"{x:g},{y:g}" for x, y in points)
    half = CHARACTER_WIDTH * len(label) / 2
    if edge.waiter == edge.target:
        x, y = max(x for x, _ in points) + half + 4, sum(y for _, y in points) / len(points)
    else:  # of two opposite arrows, Graphviz puts the one that points down on the left
        x, y = points[1]
        x += half + 4 if points[-1][1] < points[0][1] else -half - 4
    return PlacedArrow(edge, f"M{start} C{' '.join(curve)}", label, max(x, half), y)


def _pixels(inches: list[str]) -> list[float]:
    return [round(float(number) * INCH) for number in inches]
