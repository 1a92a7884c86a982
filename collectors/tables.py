"""Filling in a Node: one copy of each stack, environment and gap, however many ranks share it."""

from collections import defaultdict
from typing import TypeVar

from hangscope.model.capture import Gap, Node, Process
from hangscope.model.ranksets import fold

Entry = TypeVar("Entry")


class Tables:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._indices: dict[tuple[int, object], int] = {}
        self._gaps: dict[tuple[str, str], set[int]] = defaultdict(set)

    def index(self, table: list[Entry], entry: Entry) -> int:
        key = id(table), tuple(entry.items()) if isinstance(entry, dict) else entry
        if key not in self._indices:
            self._indices[key] = len(table)
            table.append(entry)
        return self._indices[key]

    def gap(self, what: str, remedy: str, process: Process | None = None) -> None:
        is_rank = process and process.role == "rank"
        ranks = self._gaps[f"{process.name}: {what}" if process and not is_rank else what, remedy]
        if process and is_rank and process.rank is not None:
            ranks.add(process.rank)
        self.node.gaps = [
            Gap(self.node.host, what, remedy, fold(ranks))
            for (what, remedy), ranks in self._gaps.items()
        ]
