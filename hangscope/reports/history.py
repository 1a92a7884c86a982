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
    """Return the diagnosis with only one of the two, for a screen that has no room for both.

    The source shows where the ranks are now, which says little if they parted long before.
    """
    histories = [finding.history for finding in diagnosis.findings[:1] if finding.history]
    if any(row.is_first_difference for history in histories for row in history.rows[:-2]):
        return replace(diagnosis, source=[])
    return replace(diagnosis, findings=[replace(f, history=None) for f in diagnosis.findings])


def _nearest_to_the_fault(rows: list[HistoryRow]) -> list[HistoryRow]:
    marked = next((at for at, row in enumerate(rows) if row.is_first_difference), len(rows))
    start = max(0, min(marked - 1, len(rows) - MAX_ROWS))
    return rows[start : start + MAX_ROWS]
