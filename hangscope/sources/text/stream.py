"""The lines of one writer, and what a text format must supply to read them."""

from collections import deque
from typing import ClassVar

from hangscope.sources.text.records import Origin, SavedProcess


class Stream:
    """The lines of a file that have the same prefix, or none."""

    def __init__(self, origin: Origin, found: deque[SavedProcess]) -> None:
        self.origin, self._found = origin, found
        self.heading: Origin | None = None  # that no process has used yet
        self.lines_seen = 0

    def new_process(self, pid: int | None = None) -> SavedProcess:
        """Begins the dump of a process. A later dump of the same one replaces an earlier."""
        heading, self.heading = self.heading or Origin(), None
        # A prefix is written by a launcher, and a heading perhaps by a person.
        told = heading.over(self.origin)
        ranks = self.origin.ranks or told.ranks
        process = SavedProcess(Origin(ranks, pid or told.pid, told.host, told.label, told.is_many))
        self._found.append(process)
        return process


class TextFormat:
    """One is made for each stream. docs/extending.md walks through adding one."""

    # Each dump has one of these in it. Parts of a long log that have none are skipped unread.
    markers: ClassVar[tuple[bytes, ...]] = ()

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def feed(self, line: str) -> bool:
        """Whether the line, stripped of prefixes and indentation, is one of this format's."""
        raise NotImplementedError

    def pause(self) -> None:
        """The text ends here, or goes on with something else."""
