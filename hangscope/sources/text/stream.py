"""The lines of one writer, and what a text format must supply to read them."""

from typing import ClassVar

from hangscope.sources.text.evidence import Evidence
from hangscope.sources.text.records import Origin, SavedProcess


class Stream:
    """The lines of a file that have the same prefix, or none."""

    def __init__(self, origin: Origin, evidence: Evidence) -> None:
        self.origin, self.evidence = origin, evidence
        self.heading: Origin | None = None  # that no process has used yet
        self.lines_seen = 0
        self.has_timed_out = False  # a watchdog gave up, and takes the process down
        self.events: set[str] = set()  # of the known messages in the current line

    def new_process(self, pid: int | None = None) -> SavedProcess:
        """Begin the dump of a process. It counts once it is given to `evidence.add_process`."""
        heading, self.heading = self.heading or Origin(), None
        # A prefix is written by a launcher, and a heading perhaps by a person.
        origin = (
            Origin(self.origin.ranks, pid, is_many=heading.is_many).over(heading).over(self.origin)
        )
        self.evidence.dumps_begun += 1
        return SavedProcess(origin, self.evidence.dumps_begun, follows_timeout=self.has_timed_out)


class TextFormat:
    """One is made for each stream. docs/extending.md walks through adding one."""

    # Each dump has one of these in it. Parts of a long log that have none are skipped unread.
    markers: ClassVar[tuple[str, ...]] = ()
    _open: SavedProcess | None = None

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def feed(self, line: str) -> bool:
        """Read a line that has no prefix or indentation. Return whether it is this format's."""
        raise NotImplementedError

    def pause(self) -> None:
        """Note that the text ends here, or goes on with something else."""

    def new_process(self, pid: int | None = None) -> SavedProcess:
        """End this format's current dump, and begin the next."""
        TextFormat.finish(self)
        self._open = self.stream.new_process(pid)
        return self._open

    def finish(self) -> None:
        """Hand in what is still open at the end of the file."""
        if self._open:
            self.stream.evidence.add_process(self._open)
            self._open = None
