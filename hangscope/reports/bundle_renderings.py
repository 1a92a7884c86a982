"""What a bundle holds for a reader who has no hangscope."""

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.bundle.write import Renderings
from hangscope.model.capture import Capture, Log
from hangscope.reports.dot import dot_graph
from hangscope.reports.stack_tree import stacks_text
from hangscope.reports.terminal import plain_text
from hangscope.reports.text import printable


def renderings(capture: Capture, diagnosis: Diagnosis) -> Renderings:
    return {
        "diagnosis.txt": lambda: plain_text(diagnosis),
        "stacks.txt": lambda: stacks_text(capture, every_thread=True),
        "logs.txt": lambda: "".join(map(_log_text, capture.logs)),
        "report.html": lambda: _html(capture, diagnosis),
        "wait-graph.dot": lambda: dot_graph(diagnosis),
    }


def _html(capture: Capture, diagnosis: Diagnosis) -> str:
    # Jinja is slow to import, and a command that writes no page does without it.
    from hangscope.reports.html import html_report

    return html_report(capture, diagnosis)


def _log_text(log: Log) -> str:
    parts = "\n[...]\n".join(filter(None, (log.head, log.middle, log.tail)))
    return printable(f"==> {log.path} <==\n{parts}\n")
