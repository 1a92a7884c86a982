"""What PyTorch's NCCL watchdog logs when a collective times out."""

import re
from dataclasses import replace

from hangscope.model.capture import MAX_RANKS
from hangscope.sources.text.records import SavedProcess, TimedOutWork
from hangscope.sources.text.stream import Stream, TextFormat

MAX_GROUPS = 64
_TIMEOUT = re.compile(
    r"\[Rank (\d{1,7})\] Watchdog caught collective operation timeout: WorkNCCL\("
    r"(?:SeqNum=(\d{1,15}), )?OpType=(\w+)(?:, NumelIn=(\d{1,15}))?"
)
# [PG 3 Rank 0] in 2.2 and 2.3, [PG 1 (tp) Rank 0] in 2.4, then [PG ID 1 PG GUID 3(tp) Rank 0].
_PROGRESS = re.compile(
    r"\[PG (?:ID \d+ PG GUID )?(\w{1,64}) ?(?:\(([^)]{0,64})\))? Rank (\d{1,7})\]"
    r".*?[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,15})"
)


class NcclWatchdog(TextFormat):
    markers = (b"WorkNCCL(", b"ast enqueued")

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._processes: dict[int, SavedProcess] = {}

    def feed(self, line: str) -> bool:
        if "WorkNCCL(" in line and (timeout := _TIMEOUT.search(line)):
            rank, sequence, operation, elements = timeout.groups()
            work = TimedOutWork(None, "", operation, _number(sequence), _number(elements))
            process = self._process(int(rank))
            process.timed_out = True
            # The same line comes again in the exception that ends the process.
            is_known = any(w.sequence == work.sequence and w.operation for w in process.work)
            if not is_known and len(process.work) < MAX_GROUPS:
                process.work.append(work)
        elif "enqueued" in line and (progress := _PROGRESS.search(line)):
            self._add_progress(*progress.groups())
        else:
            return False
        return True

    def _add_progress(self, group: str, description: str | None, rank: str, enqueued: str) -> None:
        """It names the group of the timeout that was logged just before."""
        process = self._process(int(rank))
        work = next((w for w in process.work if w.group == group), None)
        if not work and process.work and process.work[-1].group is None and process.timed_out:
            work = process.work[-1]
        if not work:
            process.work = [*process.work[-MAX_GROUPS:], work := TimedOutWork()]
        work.group, work.description = group, description or ""
        work.last_enqueued = int(enqueued) if int(enqueued) >= 0 else None

    def _process(self, rank_in_group: int) -> SavedProcess:
        """The rank in a line is that in its group, so a prefix counts first."""
        rank = self.stream.origin.ranks[0] if self.stream.origin.ranks else rank_in_group
        if rank not in self._processes:
            process = self._processes[rank] = self.stream.new_process()
            process.origin = replace(process.origin, ranks=(rank,) if rank < MAX_RANKS else ())
        return self._processes[rank]


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)
