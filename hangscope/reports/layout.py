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
class Layout:
    width: float
    height: float
    boxes: list[PlacedBox]
    arrows: list[tuple[Edge, str]]  # each with its SVG path


def layout_of(drawing: Drawing) -> Layout:
    # A few boxes read best from left to right; a long chain would be too wide that way.
    direction = "LR" if len(drawing.boxes) <= 3 else "TB"
    graph = pygraphviz.AGraph(directed=True, rankdir=direction, nodesep=0.35)
    graph.graph_attr["ranksep"] = 1.0 if direction == "LR" else 0.5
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
            points = zip(numbers[::2], numbers[1::2], strict=True)
            start, *curve = (f"{x:g},{layout.height - y:g}" for x, y in points)
            layout.arrows.append((arrows[words[0], words[1]], f"M{start} C{' '.join(curve)}"))
    return layout


def _pixels(inches: list[str]) -> list[float]:
    return [round(float(number) * INCH) for number in inches]
