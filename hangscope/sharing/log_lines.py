"""Leaving out of a capture's logs all that the program itself wrote.

Patterns cannot find every secret in a stranger's prose, so only these lines are published: those on
which a finding could rest, and those of the runtimes, launchers and schedulers.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from hangscope.analysis.rules.conditions import EPILOGUE, LogIndex
from hangscope.analysis.rules.signatures import Conditions, Signature
from hangscope.analysis.summary.verdict import CRASH
from hangscope.logs.lines import lines_of, without_prefixes
from hangscope.model.capture import Capture

_RUNTIMES = re.compile(
    r"^\W{0,3}(\d{1,7}\] )?MPI startup\(\)|^\W{0,3}(srun|sbatch|slurmstepd|forrtl|libfabric):"
    r"|^\[(mpiexec@|proxy:)|\bNCCL (INFO|WARN) |\bUCX +(ERROR|WARN|INFO|DIAG) "
    r"|\b(ProcessGroup(NCCL|Gloo)|TCPStore|socket)\.cpp:\d+\]|^\[[^\]]{1,300}\]\[\[\d+,\d+\],\d+\]"
    r"|^(Abort\(\d+\) on node|MPICH ERROR|PMIX ERROR|MPI(R|D\w*)_\w+\(\d+\)\.*:)"
    r"|^(\[\S{1,300}:\d+\] )?\*\*\* (An error occurred in|Process received|MPI_ERR|on communicator)"
)


def with_diagnostic_lines_only(
    capture: Capture, signatures: Sequence[Signature]
) -> tuple[Capture, int]:
    """A copy, and the number of lines that it lacks."""
    selection = _Selection(capture, signatures)
    logs = [
        replace(
            log,
            head=selection.shortened(log.head),
            middle=selection.shortened(log.middle),
            tail=selection.shortened(log.tail),
        )
        for log in capture.logs
    ]
    return replace(capture, logs=logs), selection.left_out


class _Selection:
    def __init__(self, capture: Capture, signatures: Sequence[Signature]) -> None:
        self.left_out = 0
        index = LogIndex(lines_of(capture.logs))
        self._evidence = {
            index.lines[at].text for signature in signatures for at in _evidence(signature, index)
        }

    def shortened(self, text: str) -> str:
        """A mark stands for each run that is left out: signatures ask which line came last."""
        lines = (line for line in text.splitlines() if without_prefixes(line).text.strip())
        kept: list[str] = []
        for is_kept, run in groupby(lines, self._is_kept):
            if is_kept:
                kept += run
            else:
                count = len(list(run))
                self.left_out += count
                kept.append(f"[{count} line{'s' * (count > 1)} left out]")
        return "".join(f"{line}\n" for line in kept)

    def _is_kept(self, line: str) -> bool:
        text = without_prefixes(line).text
        is_runtimes = _RUNTIMES.search(text) or CRASH.search(text) or EPILOGUE.match(text.lower())
        return text in self._evidence or bool(is_runtimes)


def _evidence(signature: Signature, index: LogIndex) -> Iterator[int]:
    """The lines that bear on each of its rules whose phrases are all in the log."""
    everything: list[Conditions] = [*signature.when, *signature.hint]
    for conditions in everything:
        if all(map(index.find, conditions.log)):
            for phrase in filter(
                None, (*conditions.log, *conditions.log_lacks, conditions.log_ends)
            ):
                yield from index.find(phrase)
    for rule in signature.when:
        if rule.rank_in_log and all(map(index.find, rule.log)):
            names_rank = re.compile(rule.rank_in_log, re.IGNORECASE).search
            yield from (at for at, line in enumerate(index.lines) if names_rank(line.text))
