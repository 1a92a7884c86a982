"""padb's merged stacks, from `padb --stack-trace --tree`."""

import re
from dataclasses import dataclass, field

from hangscope.sources.text.frames import native_frame
from hangscope.sources.text.merged_stacks import add_merged_stack, ranks_in
from hangscope.sources.text.records import MAX_FRAMES, SavedFrame
from hangscope.sources.text.stream import Stream, TextFormat

_THREAD = re.compile(r"Stack trace\(s\) for thread: (\d+)")
_BRANCH = re.compile(r"\[([\d,-]+)\] \(\d+ process(?:es)?\)|Branch \d+ of .* \[([\d,-]+)\]$")
_FRAME = re.compile(r"(\S.*?)\(\) at (\S+):(\d+|\?)$")


@dataclass
class _Branch:
    ranks: set[int]  # those that no branch inside it has taken
    frames: list[SavedFrame] = field(default_factory=list)  # outermost first


class Padb(TextFormat):
    """A branch lies inside the last one that has its ranks. Mail often loses the indentation."""

    markers = (" processes)", "Stack trace(s)", "() at ")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._branches: list[_Branch] = []
        self._is_main_thread = True

    def feed(self, line: str) -> bool:
        if thread := _THREAD.match(line):
            self.finish()
            self._is_main_thread = thread[1] == "1"
        elif branch := _BRANCH.match(line):
            self._begin_branch(ranks_in(branch[1] or branch[2]))
        elif self._branches and (frame := _FRAME.match(line)):
            function, file, number = frame.groups()
            frames = self._branches[-1].frames
            if len(frames) < MAX_FRAMES:
                frames.append(native_frame(function, None, None if file == "?" else file, number))
        else:
            return False
        return True

    def finish(self) -> None:
        while self._branches:
            self._end_branch()

    def _begin_branch(self, ranks: set[int]) -> None:
        while self._branches and not ranks <= self._branches[-1].ranks:
            self._end_branch()
        if len(self._branches) >= MAX_FRAMES:
            self._end_branch()
        outer = self._branches[-1] if self._branches else _Branch(set())
        outer.ranks = outer.ranks - ranks
        self._branches.append(_Branch(ranks, list(outer.frames)))

    def _end_branch(self) -> None:
        branch = self._branches.pop()
        if self._is_main_thread:
            add_merged_stack(self.stream, branch.frames, branch.ranks, len(branch.ranks))
