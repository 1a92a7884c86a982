"""torchrun's summary of failures, which names a rank that died of a signal and left no error."""

import re

from hangscope.model.capture import MAX_RANKS, Report
from hangscope.sources.text.stream import Stream, TextFormat

_RANK = re.compile(r"rank +: (\d{1,7}) \(local_rank: \d+\)")
# SIGILL, SIGBUS, SIGFPE, SIGKILL and SIGSEGV. The watchdog's SIGABRT ends a rank that only waited.
_DEATH = re.compile(r"exitcode +: -(4|7|8|9|11) \(pid: ")


class Torchrun(TextFormat):
    """Only the first failure counts, because torchrun itself kills the ranks that are left."""

    markers = ("(local_rank: ",)

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._is_first_failure = False
        self._rank: int | None = None

    def feed(self, line: str) -> bool:
        evidence = self.stream.evidence
        if line.startswith("Root Cause (first observed failure)"):
            self._is_first_failure, self._rank = True, None
        elif (rank := _RANK.match(line)) and int(rank[1]) < MAX_RANKS:
            self._rank = int(rank[1])
            evidence.world_size = max(evidence.world_size, self._rank + 1)
        elif line.startswith("exitcode "):
            if self._is_first_failure and self._rank is not None and _DEATH.match(line):
                report = Report("torchrun", "lost", " ".join(line.split()), awaited=(self._rank,))
                evidence.add_report(report.awaited, self.stream.origin, report)
            self._is_first_failure = False
        else:
            return False
        return True
