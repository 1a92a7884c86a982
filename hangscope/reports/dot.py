"""The wait graph for Graphviz."""

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.reports.drawing import drawing_of
from hangscope.reports.text import one_line

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "<": "&lt;", ">": "&gt;"})
_CULPRIT = ', color="#c62828", penwidth=2.5, fillcolor="#fdecea"'
_VICTIM = ', color="#757575", fontcolor="#424242"'
_KEY = "An arrow reads: waits for. Dashed: inferred. Hollow head: any one of them will do."


def dot_graph(diagnosis: Diagnosis) -> str:
    drawing = drawing_of(diagnosis)
    caption = [f"{diagnosis.verdict}: {one_line(diagnosis.summary, 200)}", _KEY, drawing.left_out]
    lines = [
        f'graph [label={_label(caption)}, fontname="Helvetica", fontsize=11]',
        'node [shape=box, style=filled, fillcolor=white, fontname="Helvetica"]',
    ]
    for box in drawing.boxes:
        looks = (
            _CULPRIT * box.culprit + _VICTIM * box.victim + ", shape=ellipse" * (not box.is_ranks)
        )
        lines.append(f"g{box.group} [label={_label(box.lines)}{looks}]")
    for arrow in drawing.arrows:
        style = "dashed" if arrow.inferred else "solid"
        head = "empty" if arrow.any_of else "normal"
        tags = f", label={_label([drawing.label(arrow)])}" if drawing.label(arrow) else ""
        lines.append(f"g{arrow.waiter} -> g{arrow.target} [style={style}, arrowhead={head}{tags}]")
    return "digraph waits {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _label(lines: list[str]) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines if line) + '"'
