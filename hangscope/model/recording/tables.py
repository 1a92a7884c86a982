"""Filling in a Node: one copy of each stack, environment and gap, however many ranks share it."""

from collections import defaultdict
from typing import TypeVar

from hangscope.model.capture import Gap, Node, Process
from hangscope.model.ranksets import fold
from hangscope.model.verbose import log

Entry = TypeVar("Entry")


class Tables:
    def __init__(self, node: Node) -> None:
        self.node = node
        # When the variables of a thread's native, or other, frames were first read.
        self.first_readings: dict[tuple[int, bool], float] = {}
        self._indices: dict[tuple[int, object], int] = {}
        self._gaps: dict[tuple[str, str], set[int]] = defaultdict(set)

    def index(self, table: list[Entry], entry: Entry) -> int:
        """Return the index of an entry in one of the node's tables, and append it first if it is
        new."""
        key = id(table), tuple(entry.items()) if isinstance(entry, dict) else entry
        if key not in self._indices:
            self._indices[key] = len(table)
            table.append(entry)
        return self._indices[key]

    def gap(self, what: str, remedy: str, process: Process | None = None) -> None:
        """Record what is missing and how to get it, once for all the ranks that lack it."""
        log.debug("%s: %s", label_of(process) if process else "gap", what)
        if process and process.role != "rank":
            what = f"{process.name}: {what}"
        ranks = self._gaps[what, remedy]
        if process and process.role == "rank" and process.rank is not None:
            ranks.add(process.rank)
        self.node.gaps = [
            Gap(self.node.host, what, remedy, fold(ranks))
            for (what, remedy), ranks in self._gaps.items()
        ]


def label_of(process: Process) -> str:
    """Return the name by which the verbose log refers to a process."""
    is_rank = process.role == "rank"
    return f"{f'rank {process.rank}' if is_rank else process.name} (pid {process.pid})"
