"""The text of a bug report. Each section has a budget, so the whole fits a GitHub issue."""

import re
from collections.abc import Iterable, Iterator

from hangscope.analysis.diagnosis import Diagnosis, Finding
from hangscope.analysis.job.wording import gap_text
from hangscope.model.capture import Capture
from hangscope.reports.drawing import drawing_of
from hangscope.reports.groups import communicators_by_group, doing_label, ranks_label
from hangscope.reports.inventory import Facts, launch_commands, settings, system_facts
from hangscope.reports.pace import pace_rows
from hangscope.reports.quotes import NEWER, listings_within, ranks_mark, variable_rows
from hangscope.reports.stack_tree import merged_stacks, tree_lines
from hangscope.reports.terminal import headline
from hangscope.reports.text import first_of, log_end, one_line
from hangscope.version import VERSION

# In bytes. GitHub takes 65,536 characters, and the author needs room for their own words.
FINDINGS, GROUPS, GRAPH, STACKS = 7000, 3000, 9000, 10000
SOURCE, VARIABLES = 2000, 1000
SOURCE_LINES = 12
COMMANDS, SYSTEM, SETTINGS, NOTES, LOG = 3000, 6000, 5000, 2000, 3000
MAX_LOGS = 2
LOG_LINES = 40
# What Markdown leaves alone, and GitHub turns into no link, mention or emoji.
_PLAIN_WORD = re.compile(r"(?!.*www\.)\(?[^\W_]+([_'./,-][^\W_]+|:\d+)*\)?[.,:;]?|[·-]")


def markdown_report(capture: Capture, diagnosis: Diagnosis, public: bool = False) -> str:
    parts = [f"## {_prose(diagnosis.summary, 200)}", _prose(headline(diagnosis).plain)]
    findings = (line for finding in diagnosis.findings for line in _finding(finding))
    parts.append("\n".join(_within(findings, FINDINGS)))
    if any(group.ranks or group.who for group in diagnosis.groups):
        parts += ["### Where the ranks are", _block(_groups(diagnosis), GROUPS)]
    if source := list(_source(diagnosis)):
        parts += ["### Source", _block(source, SOURCE)]
    if rows := variable_rows(diagnosis, [v for v in diagnosis.variables if v.telling]):
        parts += ["### Variables", _block((f"{name}: {text}" for name, text in rows), VARIABLES)]
    if pace := [f"{label}: {line}" for label, lines in pace_rows(diagnosis) for line in lines]:
        parts += ["### Progress", _block(pace, NOTES)]
    if diagnosis.edges:
        parts += ["### Wait graph", *_mermaid(diagnosis)]
    if (stacks := merged_stacks(capture)).children:
        parts += ["### Stacks, grouped by rank", _block(tree_lines(stacks), STACKS)]
    if commands := launch_commands(capture):
        parts += ["### Launch command", _block(commands, COMMANDS)]
    if capture.nodes:
        parts += ["### Versions and system", _block(_facts(system_facts(capture), ": "), SYSTEM)]
        lines = list(_facts(settings(capture), "=")) or ["(none set)"]
        parts += ["### MPI and fabric settings", _block(lines, SETTINGS)]
    if diagnosis.differences:
        parts += ["### What differs between nodes", _block(diagnosis.differences, NOTES)]
    if gaps := list(map(gap_text, diagnosis.gaps)):
        parts += ["### Not captured", _block(gaps, NOTES)]
    for log in [log for log in capture.logs if log.head or log.tail][:MAX_LOGS]:
        end = list(_within(reversed(log_end(log, LOG_LINES)), LOG - 10))[::-1]
        parts += [f"### End of the log {_code(one_line(log.path, 100))}", _block(end, LOG)]
    privacy = (
        "Hosts, users, paths, addresses and other names are pseudonyms."
        if public
        else "Not redacted: `hangscope share` writes the version to post."
    )
    parts.append(f"Written by hangscope {VERSION}. {privacy}")
    return "\n\n".join(filter(None, parts)) + "\n"


def _finding(finding: Finding) -> Iterator[str]:
    kind = "Note" if finding.note else "Finding"
    yield f"- **{kind}** {_code(finding.signature)}, confidence {finding.confidence}: " + _prose(
        finding.title
    )
    rows = [("Culprit ranks", finding.culprits), ("Ranks that only wait", finding.victims)]
    rows += [("Seen", line) for line in first_of(finding.evidence, 8)]
    rows += [
        ("Likely cause", finding.cause),
        *(("Try", advice) for advice in first_of(finding.advice, 6)),
    ]
    for label, text in (*rows, ("To tell apart", finding.experiment)):
        if text:
            yield f"  - {label}: {_prose(text)}"


def _groups(diagnosis: Diagnosis) -> Iterator[str]:
    communicators = communicators_by_group(diagnosis)
    for at, group in enumerate(diagnosis.groups):
        if group.ranks or group.who:
            waits = group.waiting_for and f"waiting for {group.waiting_for}"
            waits += f", on {communicators[at]}" if waits and communicators.get(at) else ""
            ranks = group.who or ranks_label(group.ranks, group.count)
            yield f"{ranks:16} {doing_label(group):16} {group.where:20} {waits}".rstrip()


def _source(diagnosis: Diagnosis) -> Iterator[str]:
    for listing in listings_within(diagnosis, SOURCE_LINES):
        yield f"{listing.file} {NEWER}" if listing.is_newer else listing.file
        for line in listing.lines:
            mark = f"    <- {ranks_mark(line.ranks)}" if line.ranks else ""
            yield f"{line.number:6}  {one_line(line.text, 120)}{mark}"


def _mermaid(diagnosis: Diagnosis) -> list[str]:
    drawing = drawing_of(diagnosis)
    lines = ["flowchart LR", "  classDef culprit stroke:#d32f2f,stroke-width:4px"]
    room = (GRAPH - 70 * len(drawing.arrows)) // len(drawing.boxes) - 40
    for box in drawing.boxes:
        label = "<br>".join(_mermaid_text(line, room // len(box.lines)) for line in box.lines)
        shape = f'["{label}"]' if box.is_ranks else f'(["{label}"])'
        lines.append(f"  g{box.group}{shape}{':::culprit' * box.culprit}")
    for arrow in drawing.arrows:
        label = ", ".join(filter(None, ("any of" * arrow.any_of, drawing.label(arrow))))
        line = ("-.->" if arrow.inferred else "-->") + f"|{label}|" * bool(label)
        lines.append(f"  g{arrow.waiter} {line} g{arrow.target}")
    key = f"An arrow reads: waits for. A dotted one is inferred. {drawing.left_out}"
    return ["\n".join(("```mermaid", *lines, "```")), key.strip()]


def _mermaid_text(text: str, room: int) -> str:
    """Escape a label, in which Mermaid would read HTML, Markdown and its own directives."""
    escaped = re.sub(r"[^A-Za-z0-9 .,()_-]|(?<![A-Za-z0-9])_", lambda m: f"#{ord(m[0])};", text)
    return re.sub(r"#\d*\Z", "", escaped[:room])


def _facts(facts: Facts, separator: str) -> Iterator[str]:
    for name, values in facts.items():
        for value, hosts in values:
            yield f"{name}{separator}{value}" + (hosts and f"   # on {hosts}")


def _prose(text: str, limit: int = 400) -> str:
    """Return a sentence as Markdown, with any word that could be markup set as code."""
    words = one_line(text, limit).split()
    marked = (word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words)
    line = " ".join(_within(marked, 2 * limit))
    return re.sub(r"^(\d+)([.)])|^-", lambda m: f"{m[1] or ''}\\{m[2] or '-'}", line)


def _code(text: str) -> str:
    return "`" + (text.replace("`", "'") or " ") + "`"


def _block(lines: Iterable[str], budget: int) -> str:
    kept = "\n".join(_within((one_line(line, 1000) for line in lines), budget))
    # A longer fence would do too, but a log can hold one of any length.
    return "```text\n" + kept.replace("```", "'''") + "\n```"


def _within(lines: Iterable[str], budget: int) -> Iterator[str]:
    for line in lines:
        budget -= len(line.encode()) + 1
        if budget < 0:
            yield "(cut)"
            return
        yield line
