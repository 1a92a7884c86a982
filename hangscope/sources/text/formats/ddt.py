"""The parallel stack view of the DDT debugger, exported as CSV or copied as text.

It gives how many processes are on each branch, and not which.
"""

import re
from dataclasses import dataclass

from hangscope.sources.text.frames import native_frame
from hangscope.sources.text.merged_stacks import add_merged_stack, is_main_stack
from hangscope.sources.text.records import MAX_FRAMES, SavedFrame
from hangscope.sources.text.stream import Stream, TextFormat

MAX_STACKS = 1000
_HEADING = re.compile(
    r'"?Processes"?([,;\t|]| +)("?(?:GPU )?Threads"?\1)*"?Function', re.IGNORECASE
)
_FUNCTION = re.compile(r'"?(\s*)"?(\S.*?)(?: \(([^()]+):(\d+)\))?"?[,;\t]*')


@dataclass
class _Row:
    indentation: int
    count: int  # of the processes that no row inside it has taken
    frame: SavedFrame


class Ddt(TextFormat):
    markers = ("Processes",)

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._row_start: re.Pattern[str] | None = None
        self._path: list[_Row] = []
        self._stacks: list[tuple[list[SavedFrame], int]] = []

    def feed(self, line: str) -> bool:
        if heading := _HEADING.match(line):
            self.finish()
            separator = re.escape(heading[1][0])
            threads = rf'\s*"?\d*"?{separator}' * heading[0].lower().count("threads")
            self._row_start = re.compile(rf'"?(\d{{1,7}})(?:\.0)?"?{separator}{threads}')
            return True
        start = self._row_start.match(line) if self._row_start else None
        row = start and _FUNCTION.fullmatch(line, start.end())
        if not start or not row:
            return False
        indentation, count = len(row[1]), int(start[1])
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
        mains = [stack for stack in self._stacks if is_main_stack(stack[0])]
        for frames, count in mains or self._stacks:
            add_merged_stack(self.stream, frames, set(), count)
        self._stacks = []

    def _end_row(self) -> None:
        if self._path[-1].count > 0 and len(self._stacks) < MAX_STACKS:
            self._stacks.append(([row.frame for row in self._path], self._path[-1].count))
        self._path.pop()
