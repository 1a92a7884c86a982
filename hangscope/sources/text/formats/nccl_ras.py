"""The report of NCCL's RAS service, as `ncclras` prints it. Its ranks are a communicator's own."""

import re
from dataclasses import dataclass, field

from hangscope.model.capture import MAX_RANKS, Event, Report
from hangscope.sources.text.stream import Stream, TextFormat

MAX_LISTED = 4096
_TOTALS = re.compile(r"\d+ +[\d-]+ +[\d-]+ +\d+ +(\d{1,7})$")
_GROUP = re.compile(r"(\d{1,7}) +\d+ +\d+ +[\d-]+ +(\d{1,7}) +\d+ +[A-Z]+ +[A-Z,]+$")
_COMMUNICATOR = re.compile(r"#(\d{1,7})-\d+ \(\w+\) [A-Z]+")
_LAUNCHED = re.compile(
    r"(?:(\d{1,7}) ranks have|Rank (\d{1,7}) has) "
    r"(?:launched up to operation (\d{1,18})|not launched any)"
)
_LISTED = re.compile(r"Rank (\d{1,7}) -- ")
_MISSING = re.compile(r"Missing communicator data from \d+ rank")
_MISSING_RANKS = re.compile(r"The missing ranks?: ([\d, ]+)")


@dataclass
class _Side:
    """The ranks that have launched equally many operations, or that did not answer."""

    count: int
    launched: int | None
    ranks: list[int] = field(default_factory=list)  # only a small side is listed
    line: str = ""


class NcclRas(TextFormat):
    markers = ("launched ", "Missing communicator data", "Job summary")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._has_summary = False
        self._world_size: int | None = None
        self._sizes: dict[str, int] = {}  # of the communicators in each numbered group
        self._size: int | None = None
        self._sides: list[_Side] = []
        self._keys: list[object] = []

    def feed(self, line: str) -> bool:
        if line == "Job summary":
            self._begin_report()
        elif self._has_summary and not self._world_size and (totals := _TOTALS.match(line)):
            self._world_size = int(totals[1])
        elif self._has_summary and (group := _GROUP.match(line)):
            self._sizes[group[1][:3]] = int(group[2])
        elif communicator := _COMMUNICATOR.match(line):
            self.finish()
            self._size = self._sizes.get(communicator[1])
        elif line.startswith("Communicator ranks have different"):
            self.finish()
        elif len(self._sides) > MAX_LISTED:
            return False
        elif launched := _LAUNCHED.match(line):
            ranks = [int(launched[2])] if launched[2] else []
            self._sides.append(_Side(int(launched[1] or 1), int(launched[3] or 0), ranks, line))
        elif _MISSING.match(line):
            self._sides.append(_Side(0, None, [], line))
        elif self._sides and (listed := _LISTED.match(line) or _MISSING_RANKS.match(line)):
            side = self._sides[-1]
            side.line += "" if side.ranks else f": {line}"
            side.ranks = [*side.ranks, *map(int, re.findall(r"\d{1,7}", listed[1]))][:MAX_LISTED]
        else:
            return False
        return True

    def finish(self) -> None:
        sides, self._sides = self._sides, []
        counted = sorted(
            (s for s in sides if s.launched is not None), key=lambda s: s.launched or 0
        )
        for side in sides:
            if side.launched is None:
                self._report("lost", side, self._size)
        if len(counted) > 1:
            size = self._size or sum(side.count for side in counted)
            last, first = counted[0], counted[-1]
            # Where the few are ahead, the ranks that lag are the many, and are not listed.
            is_ahead = first.count < last.count and not last.ranks
            self._report("ahead" if is_ahead else "behind", first if is_ahead else last, size)

    def _begin_report(self) -> None:
        """A later report of the same job replaces the earlier."""
        for key in self._keys:
            self.stream.evidence.reports.pop(key, None)
        self._has_summary, self._world_size, self._keys, self._sides = True, None, [], []

    def _report(self, event: Event, side: _Side, size: int | None) -> None:
        is_world = not self._world_size or size == self._world_size
        report = Report(
            "NCCL",
            event,
            side.line[:300],
            group=0 if is_world else 1,
            awaited=tuple(rank for rank in side.ranks if rank < MAX_RANKS),
            operation="launch",
        )
        self._keys.append(key := (self.stream.origin, event, report.group, report.awaited))
        self.stream.evidence.add_report(key, self.stream.origin, report)
