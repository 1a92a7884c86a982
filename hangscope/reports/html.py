"""The report as one page that needs no network. The answer shows even without JavaScript."""

import base64
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from hangscope.analysis.diagnosis import Diagnosis
from hangscope.analysis.job.wording import short_set
from hangscope.model.capture import Capture
from hangscope.model.ranksets import unfold
from hangscope.reports.drawing import drawing_of
from hangscope.reports.groups import communicators_by_group, doing_label, ranks_label, where_label
from hangscope.reports.inventory import launch_commands, settings, system_facts
from hangscope.reports.layout import LINE_HEIGHT, layout_of
from hangscope.reports.pace import pace_rows
from hangscope.reports.quotes import NEWER, listings_within, output_label, variable_rows
from hangscope.reports.rank_details import rank_details
from hangscope.reports.stack_tree import Branch, merged_stacks
from hangscope.reports.terminal import headline, verdict_facts
from hangscope.reports.text import log_end, one_line
from hangscope.version import VERSION

TEMPLATES = Path(__file__).parent / "templates"
COLOURS = 7  # in report.css; rarer states share a grey
MAX_LOGS = 8
MAX_SUBTREES = 300
MAX_FORKS = 16  # at one place
MAX_NESTING = 60


@dataclass
class Subtree:
    """Frames that the same ranks share, from one fork of the stack tree to the next."""

    ranks: str
    frames: list[str]
    culprit: bool
    subtrees: list["Subtree"]
    left_out: int = 0


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["line"] = one_line
    environment.filters["prose"] = _with_code_spans
    return environment.get_template("report.html")


def html_report(capture: Capture, diagnosis: Diagnosis) -> str:
    script, style = ((TEMPLATES / f"report.{end}").read_text("utf-8") for end in ("js", "css"))
    drawing, colours = drawing_of(diagnosis), _colours(diagnosis)
    groups = [
        (
            group.ranks,
            one_line(f"{doing_label(group)} {group.where}"),
            one_line(group.waiting_for),
            colour,
            group.victim,
        )
        for group, colour in zip(diagnosis.groups, colours, strict=True)
    ]
    waiting = _shares_of_waiting(diagnosis)
    slow = ",".join(note.culprits for note in diagnosis.findings if note.signature == "slow-rank")
    for_map = {"groups": groups, "waitPercents": waiting, "slowRanks": slow}
    data = msgspec.json.encode(rank_details(capture, diagnosis) | for_map)
    return template().render(
        diagnosis=diagnosis,
        headline=headline(diagnosis).plain,
        taken=capture.taken,
        colours=colours,
        shows_waiting=bool(waiting),
        ranks_label=ranks_label,
        doing_label=doing_label,
        where_label=where_label,
        communicators=communicators_by_group(diagnosis),
        listings=listings_within(diagnosis),
        newer=NEWER,
        telling=variable_rows(diagnosis, [v for v in diagnosis.variables if v.telling]),
        other_variables=variable_rows(diagnosis, [v for v in diagnosis.variables if not v.telling]),
        output_label=output_label,
        pace_rows=pace_rows,
        gaps=list(dict.fromkeys(diagnosis.gaps)),
        verdict_facts=verdict_facts,
        drawing=drawing,
        layout=layout_of(drawing) if drawing.arrows else None,
        line_height=LINE_HEIGHT,
        tree=_tree(capture, diagnosis),
        commands=launch_commands(capture),
        system=system_facts(capture),
        settings=settings(capture),
        logs=[(log.path, log_end(log, 40)) for log in capture.logs[:MAX_LOGS]],
        log_count=len(capture.logs),
        version=VERSION,
        script=script,
        style=style,
        digest=_digest,
        # With no < in it, nothing in the data can end its element.
        data=data.replace(b"<", b"\\u003c").decode(),
    )


def _with_code_spans(text: str) -> Markup:
    """Escape a sentence, and turn what it has between backticks into code elements."""
    parts = re.split(r"`([^`]+)`", text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if at % 2 else part for at, part in enumerate(parts))


def _colours(diagnosis: Diagnosis) -> list[str]:
    """Return a CSS class for each group. Ranks that do the same thing have the same colour."""
    states: dict[str, int] = {}
    for group in sorted(diagnosis.groups, key=lambda group: -group.count):
        if group.ranks and not group.culprit:
            states.setdefault(group.doing, len(states))
    return [
        "culprit" if group.culprit else f"c{min(states.get(group.doing, COLOURS), COLOURS)}"
        for group in diagnosis.groups
    ]


def _shares_of_waiting(diagnosis: Diagnosis) -> dict[int, int]:
    """Return the percentage of the window for which each rank waited, in a job that moves."""
    ranks = diagnosis.ranks if diagnosis.verdict == "progressing" else ()
    return {r.rank: round(100 * r.wait_share) for r in ranks if r.wait_share is not None}


def _tree(capture: Capture, diagnosis: Diagnosis) -> Subtree:
    """Return the merged stacks for the page.

    It is built breadth first, so limits cut only detail."""
    culprits = frozenset().union(*(unfold(g.ranks) for g in diagnosis.groups if g.culprit))
    root = Subtree("", [], False, [])
    pending = [(root, merged_stacks(capture), 0)]
    for subtree, branch, depth in pending:
        forks = sorted(
            branch.children.values(), key=lambda b: (culprits.isdisjoint(b.ranks), -len(b.ranks))
        )
        room = min(MAX_FORKS, MAX_SUBTREES - len(pending)) if depth < MAX_NESTING else 0
        subtree.left_out = max(0, len(forks) - room)
        for fork in forks[:room]:
            run = list(_unforked(fork))
            ranks = fork.ranks and f"rank{'s' * (len(fork.ranks) > 1)} {short_set(fork.ranks)}"
            is_culprit = bool(fork.ranks) and fork.ranks <= culprits
            subtree.subtrees.append(Subtree(ranks or "", [b.label for b in run], is_culprit, []))
            pending.append((subtree.subtrees[-1], run[-1], depth + 1))
    return root


def _unforked(branch: Branch) -> Iterator[Branch]:
    yield branch
    while len(branch.children) == 1:
        (child,) = branch.children.values()
        if len(child.ranks) != len(branch.ranks):
            return
        yield (branch := child)


def _digest(source: str) -> str:
    """Return the hash by which the page's security policy allows one script or style sheet."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
