"""The recorded calls of a few ranks, side by side in the terminal."""

from msgspec.structs import replace
from rich.table import Table
from rich.text import Text

from hangscope.analysis.diagnosis import Diagnosis, History, HistoryRow
from hangscope.reports.groups import ranks_label
from hangscope.reports.text import one_line

MAX_ROWS, MAX_COLUMNS = 3, 2  # on one screen
MAX_CELL_WIDTH = 80


def history_table(history: History, complete: bool) -> Table:
    rows = history.rows if complete else _nearest_to_the_fault(history.rows)
    columns = history.ranks if complete else history.ranks[:MAX_COLUMNS]
    is_numbered = any(row.number is not None for row in rows)
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.add_column("collective" if is_numbered else "last calls", justify="right", no_wrap=True)
    for ranks in columns:
        table.add_column(Text(ranks_label(ranks)), overflow="fold")
    for row in rows:
        number = "" if row.number is None else f"{row.number:,}"
        cells = (Text(one_line(call, MAX_CELL_WIDTH)) for call in row.calls[: len(columns)])
        mark = "* " * row.is_first_difference
        table.add_row(Text(mark + number), *cells, style="bold" * row.is_first_difference)
    return table


def with_history_or_source(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis for a screen that is short of room.

    The history stays only if the ranks parted long before, and then the source only if it is of
    that place.
    """
    first = next((finding.history for finding in diagnosis.findings[:1]), None)
    if not first or not any(row.is_first_difference for row in first.rows[:-2]):
        return replace(diagnosis, findings=[replace(f, history=None) for f in diagnosis.findings])
    quoted = {(each.path, line.number) for each in diagnosis.source for line in each.lines}
    is_quoted = first.location and (first.location.path, first.location.line) in quoted
    return replace(diagnosis, source=diagnosis.source if is_quoted else [], variables=[])


def _nearest_to_the_fault(rows: list[HistoryRow]) -> list[HistoryRow]:
    marked = next((at for at, row in enumerate(rows) if row.is_first_difference), len(rows))
    start = max(0, min(marked - 1, len(rows) - MAX_ROWS))
    return rows[start : start + MAX_ROWS]
