"""The report for a terminal, which fits one screen."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.console import Group as Stack
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hangscope.analysis.diagnosis import Diagnosis, Finding, Listing
from hangscope.analysis.job.wording import gap_text, plural
from hangscope.model.ranksets import runs_of, shortened
from hangscope.reports.groups import communicators_by_group, doing_label, ranks_label, where_label
from hangscope.reports.history import history_table, with_history_or_source
from hangscope.reports.pace import is_long, pace_rows
from hangscope.reports.quotes import NEWER, listings_within, output_label, ranks_mark, variable_rows
from hangscope.reports.text import first_of, one_line

SCREEN_LINES = 21  # of 24; the rest name the bundle
MAX_ROWS = 6
MAX_QUOTED_LINES = 6
MAX_QUOTED_WIDTH = 72
MAX_VARIABLES = 3
MAX_DETAILS = 4
MAX_ADVICE = 4
MAX_OTHER_FINDINGS = 3
MAX_GAPS = 3
MAX_PROGRAMS = 4
MAX_NAME_WIDTH = 26
MAX_OUTPUT_WIDTH = 120
MAX_SET_LENGTH = 16
_CUT_SET = re.compile(r"\d[\d,-]*,\.\.\. \((\d{1,7})\)")
_VERDICT_STYLES = {"hung": "red", "failed": "red", "stalled": "yellow", "progressing": "green"}


@dataclass
class _Unpadded:
    """Content without the trailing spaces that tables add, which would spoil a pasted report."""

    content: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in console.render_lines(self.content, options, pad=False):
            text = Text.assemble(*((part.text, part.style or "") for part in line))
            text.rstrip()
            yield text


@dataclass
class _Listings:
    """The quoted source. A line that is too long is cut, and never wrapped."""

    listings: list[Listing]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = [line for listing in self.listings for line in listing.lines]
        names = [one_line(listing.file, 24) for listing in self.listings]
        marks = max(len(ranks_mark(line.ranks)) for line in lines)
        digits, name_width = max(len(str(line.number)) for line in lines), max(map(len, names))
        room = options.max_width - name_width - digits - marks - len("   ▶   ")
        width = max(8, min(room, MAX_QUOTED_WIDTH, max(len(line.text) for line in lines)))
        arrow = ">" if options.ascii_only else "▶"
        for name, listing in zip(names, self.listings, strict=True):
            for at, line in enumerate(listing.lines):
                code = Text(one_line(line.text, width), "bold" * line.culprit)
                code.align("left", width)
                yield Text.assemble(
                    (f"{'' if at else name:{name_width}}  {line.number:{digits}} ", "dim"),
                    (
                        f"{arrow if line.ranks or line.role == 'here' else ' '} ",
                        "red" * line.culprit,
                    ),
                    code,
                    (f"  {ranks_mark(line.ranks)}", "bold" * line.culprit),
                )
            if listing.is_newer:
                yield Text(f"{name} {NEWER}", "yellow")


@dataclass
class _Screen:
    """The report, shortened step by step until it fits one screen.

    It gives up the earlier lines of output, then the lesser variables and lines of source, and at
    last the names of the communicators."""

    diagnosis: Diagnosis

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        differing = [v for v in self.diagnosis.variables if v.telling in ("not finite", "differs")]
        output = self.diagnosis.output
        brief = replace(self.diagnosis, output=output and replace(output, lines=output.lines[-1:]))
        brief.since = brief.since if is_long(brief.since) else None
        brief = with_history_or_source(brief)
        sparing = replace(brief, variables=differing)
        rooms = range(MAX_QUOTED_LINES, 1, -1) if self.diagnosis.source else ()
        screens = [Stack(*_parts(self.diagnosis, False)), Stack(*_parts(brief, False))]
        screens += [Stack(*_parts(sparing, False, room)) for room in rooms]
        if not any("communicator" in finding.signature for finding in self.diagnosis.findings):
            screens.append(Stack(*_parts(replace(sparing, ranks=[]), False, 2)))
        fitting = (s for s in screens if len(console.render_lines(s, options)) <= SCREEN_LINES)
        yield next(fitting, screens[1])


def render(diagnosis: Diagnosis, complete: bool = False) -> RenderableType:
    """Return the report for a terminal. `complete` lifts the limits that keep it to one screen."""
    return _Unpadded(Stack(*_parts(diagnosis, True)) if complete else _Screen(diagnosis))


def plain_text(diagnosis: Diagnosis) -> str:
    file = io.StringIO()
    Console(file=file, width=100, color_system=None).print(render(diagnosis, complete=True))
    return file.getvalue()


def headline(diagnosis: Diagnosis) -> Text:
    job, verdict = diagnosis.job, diagnosis.verdict
    name = f" ({one_line(job.name, 30)})" if job.name else ""
    is_log = not job.hosts and not job.name
    text = Text(f"{'Log' if is_log else 'Job'} {one_line(job.id, 40)}{name}")
    text.append({"failed": " has ", "unknown": ": "}.get(verdict, " is "))
    text.append(verdict.upper(), f"bold {_VERDICT_STYLES.get(verdict, '')}")
    facts = []
    if job.hosts:
        ranks = f"{job.ranks or 'no'} rank{'s' * (job.ranks != 1)}"
        facts.append(f"{ranks} on {one_line(job.hosts, 40)}")
    if job.library:
        facts.append(one_line(job.library, 50))
    if job.window:
        facts.append(f"{'no progress in' if verdict == 'hung' else 'watched for'} {job.window:g} s")
    return text.append("".join(f" · {fact}" for fact in facts))


def verdict_facts(finding: Finding) -> list[str]:
    """Return labels such as `confidence high`, `culprit 2` and `victims 0-1,3`."""
    facts = [f"confidence {finding.confidence}"]
    for part, ranks in (("culprit", finding.culprits), ("victim", finding.victims)):
        if count := sum(map(len, runs_of(ranks))):
            facts.append(f"{plural(part, count)} {shortened(ranks, count, MAX_SET_LENGTH)}")
    return facts


def _parts(
    diagnosis: Diagnosis, complete: bool, quoted_lines: int = MAX_QUOTED_LINES
) -> Iterator[RenderableType]:
    def most(limit: int) -> int:
        return 200 if complete else limit

    answers = (f for f in diagnosis.findings if not f.note or f.title == diagnosis.summary)
    first = next(answers, None)
    yield headline(diagnosis)
    yield Text()
    yield Text(one_line(diagnosis.summary), "bold")
    if first:
        yield Text(" · ".join([first.signature, *verdict_facts(first)]), "dim")
    if any(group.ranks or group.who for group in diagnosis.groups):
        yield _indented(_groups_table(diagnosis, most(MAX_ROWS)))
    if listings := listings_within(diagnosis, None if complete else quoted_lines):
        yield _indented(_Listings(listings))
    if first and first.history:
        yield _indented(history_table(first.history, complete))
    if telling := [variable for variable in diagnosis.variables if variable.telling]:
        shown = variable_rows(diagnosis, telling[: most(MAX_VARIABLES)])
        yield _indented(_labelled([(name, [values]) for name, values in shown], "bold"))

    rows: list[tuple[str, list[str]]] = []
    programs = [f"{ranks_label(p.ranks)}: {one_line(p.command, 120)}" for p in diagnosis.programs]
    rows.append(("Programs", _first(programs, most(MAX_PROGRAMS))))
    if output := diagnosis.output:
        *earlier, last = (one_line(line, most(MAX_OUTPUT_WIDTH)) for line in output.lines)
        rows.append(("Last output", [*earlier, f"{last}  ({output_label(output)})"]))
    rows += pace_rows(diagnosis)
    if first:
        rows.append(("Seen", first.evidence if complete else _first(first.details, MAX_DETAILS)))
        rows.append(("Likely cause", [first.cause]))
        rows.append(("Try", _first(first.advice, most(MAX_ADVICE))))
        rows.append(("To tell apart", [first.experiment] if first.experiment else []))
    others = [finding for finding in diagnosis.findings if finding is not first]
    for finding in others[: most(MAX_OTHER_FINDINGS)]:
        # With no cause, the note that the source and variables above belong to is the answer.
        is_answer = not first and bool(diagnosis.source) and finding is others[0]
        rows.append(("Note" if finding.note else "Also", _brief(finding, complete or is_answer)))
    if rest := others[most(MAX_OTHER_FINDINGS) :]:
        rows.append(("Also", [f"{len(rest)} more {plural('finding', len(rest))}; see --json"]))
    gaps = list(dict.fromkeys(f"{gap_text(gap)}. {gap.remedy}" for gap in diagnosis.gaps))
    rows.append(("Missing", _first(gaps, most(MAX_GAPS))))
    if any(lines for _, lines in rows):
        yield _indented(_labelled(rows))


def _brief(finding: Finding, complete: bool) -> list[str]:
    title = f"{finding.title} ({finding.signature})"
    if complete:
        return [title, *finding.evidence, *finding.advice]
    return [title] if finding.note else [title, *finding.details[:1], *finding.advice[:1]]


def _first(lines: list[str], limit: int) -> list[str]:
    return first_of(lines, limit, "; see --json")


def _indented(table: RenderableType) -> Padding:
    return Padding(table, (1, 0, 0, 2), expand=False)


def _groups_table(diagnosis: Diagnosis, limit: int) -> Table:
    groups = [group for group in diagnosis.groups if group.ranks]
    on = communicators_by_group(diagnosis)
    names_communicators = _communicators_matter(diagnosis)
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for header in ("ranks", "where", "", "waiting for"):
        table.add_column(header, overflow="fold", no_wrap=header == "ranks")
    # The culprits come first already; of the rest, keep the largest groups.
    kept = sorted(groups, key=lambda group: (not group.culprit, not group.culprit and -group.count))
    shown = {id(group) for group in kept[: limit if len(groups) <= limit else limit - 1]}
    for at, group in enumerate(diagnosis.groups):
        if id(group) in shown:
            ranks = shortened(group.ranks, group.count, MAX_SET_LENGTH)
            waits = group.waiting_for
            if names_communicators and on.get(at):
                waits = f"{waits}, on {on[at]}".removeprefix(", ")
            waits = _CUT_SET.sub(lambda cut: shortened(cut[0], int(cut[1]), MAX_SET_LENGTH), waits)
            where = _broken_at_scope(one_line(where_label(group), 60))
            cells = (ranks, one_line(doing_label(group), 120), where, one_line(waits, 120))
            table.add_row(*map(Text, cells), style="bold" * group.culprit)
    if rest := [group for group in groups if id(group) not in shown]:
        count = sum(group.count for group in rest)
        table.add_row(
            "...", f"{count} more ranks", f"in {len(rest)} groups", "see --stacks", style="dim"
        )
    for group in diagnosis.groups:
        if group.who:
            cells = (group.who, group.doing, where_label(group), group.waiting_for)
            table.add_row(*(Text(one_line(cell, 60)) for cell in cells))
    return table


def _broken_at_scope(where: str) -> str:
    """Break a long C++ name after its class, before the table breaks it in mid-word."""
    name, space, rest = where.partition(" ")
    scope, separator, method = name.rpartition("::")
    if separator and len(name) > MAX_NAME_WIDTH:
        return f"{scope}::\n{method}{space}{rest}"
    return where


def _communicators_matter(diagnosis: Diagnosis) -> bool:
    """Return whether the communicators' members differ, or one call is made on several."""
    calls = (rank.call for rank in diagnosis.ranks if rank.call and rank.call.members)
    used = {(call.name, call.members, call.context) for call in calls}
    names, members = {name for name, _, _ in used}, {members for _, members, _ in used}
    return len(members) > 1 or len(used) > len(names)


def _labelled(rows: list[tuple[str, list[str]]], style: str = "cyan") -> Table:
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(style=style, no_wrap=True)
    table.add_column(overflow="fold")
    for label, lines in rows:
        if lines:
            table.add_row(Text(label), Text("\n".join(one_line(line) for line in lines)))
    return table
