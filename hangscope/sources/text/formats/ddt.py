"""The parallel stack view of the DDT debugger, exported as CSV or copied as text.

It gives how many processes are on each branch, and not which.
"""

import csv
import re
from dataclasses import dataclass

from hangscope.sources.text.frames import native_frame
from hangscope.sources.text.merged_stacks import add_merged_stack, is_side_thread
from hangscope.sources.text.records import MAX_FRAMES, SavedFrame
from hangscope.sources.text.stream import Stream, TextFormat

_SEPARATOR = re.compile(r"[,;\t|]")
_COUNT = re.compile(r"[0-9]{1,7}(\.[0-9]+)?(E\+0[0-6])?")
_FUNCTION = re.compile(r"(\s*)(\S.*?)(?: \(([^()]+):(\d+)\))?\s*")


@dataclass
class _Row:
    indentation: int
    count: int  # of the processes that no row inside it has taken
    frame: SavedFrame


class Ddt(TextFormat):
    markers = ("Processes", "PROCESSES")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._separator = ""
        self._columns: list[str] = []
        self._path: list[_Row] = []

    def feed(self, line: str) -> bool:
        if self._begin_table(line):
            return True
        if not self._columns:
            return False
        cells = dict(zip(self._columns, _cells(line, self._separator), strict=False))
        number = cells.get("processes", "").strip()
        row = _FUNCTION.fullmatch(cells.get("function", ""))
        if not row or not _COUNT.fullmatch(number):
            return False
        indentation, count = len(row[1]), int(float(number))
        while self._path and (
            self._path[-1].indentation >= indentation or len(self._path) >= MAX_FRAMES
        ):
            self._end_row()
        if self._path:
            self._path[-1].count -= count
        self._path.append(_Row(indentation, count, native_frame(row[2], None, row[3], row[4])))
        return True

    def finish(self) -> None:
        while self._path:
            self._end_row()

    def _begin_table(self, line: str) -> bool:
        separator = "processes" in line.lower() and _SEPARATOR.search(line)
        names = [cell.strip().lower() for cell in _cells(line, separator[0])] if separator else []
        # A line's indentation is lost, so the functions cannot be in the first column.
        if not separator or "processes" not in names or "function" not in names[1:]:
            return False
        self.finish()
        self._separator, self._columns = separator[0], names
        return True

    def _end_row(self) -> None:
        frames = [row.frame for row in self._path]
        count = self._path.pop().count
        if not is_side_thread(frames):
            add_merged_stack(self.stream, frames, set(), count)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.replace("\r", "")], delimiter=separator))
