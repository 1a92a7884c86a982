"""The lines of source that a report quotes."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from hangscope.analysis.diagnosis import History, LineRole, Listing, QuotedLine
from hangscope.analysis.program.divergence import Path
from hangscope.analysis.program.program import Program
from hangscope.model.capture import Excerpt, Frame
from hangscope.model.ranksets import fold

MAX_PATHS = 12
_ROLES: tuple[LineRole, ...] = get_args(LineRole)


def listings(program: Program, culprits: frozenset[int]) -> list[Listing]:
    """Return the lines to quote from each file, the culprits' first, for the commonest places."""
    if not program.source:
        return []
    paths = sorted(program.paths, key=lambda path: culprits.isdisjoint(program.paths[path]))
    # However many places the culprits are at, the rest keep one.
    kept = dict.fromkeys([*paths[: MAX_PATHS - 1], *list(program.paths)[:1]])
    quotes = _Quotes()
    for path in kept:
        _quote_path(program, path, quotes)
    for state in program.launch.ranks_where(lambda state: state.lead.queued_at):
        frame = state.lead.queued_at
        if frame and (excerpt := program.source.excerpt(frame)):
            quotes.add(excerpt, [excerpt.line], "caller")
            quotes.ranks[frame.file or "", excerpt.line].add(state.rank or 0)
    for at, excerpt in enumerate(filter(None, map(program.source.excerpt, program.other_places))):
        quotes.add(excerpt, [excerpt.line], "caller" if at else "here")
    return quotes.listings(culprits)


def earlier_listings(program: Program, history: History | None) -> list[Listing]:
    """Return the call at which a recorded history shows that the ranks parted, with its tests."""
    at, quotes = history and history.location, _Quotes()
    if at and (excerpt := program.source.excerpt(Frame(file=at.path, line=at.line))):
        quotes.add(excerpt, dict(excerpt.text), "context")
        for block in (excerpt.enclosing or ())[:1]:
            quotes.add(excerpt, (block.first, *block.tests), "test")
        quotes.add(excerpt, [excerpt.line], "here")
    return quotes.listings(frozenset())


def _quote_path(program: Program, path: Path, quotes: "_Quotes") -> None:
    depth = program.divergence_depth(path)
    for at in dict.fromkeys((depth, len(path) - 1)):
        if excerpt := program.source.excerpt(path[at]):
            quotes.add(excerpt, dict(excerpt.text), "context")
            quotes.add(excerpt, [excerpt.line], "here" if at == len(path) - 1 else "caller")
    for frame, block in program.deciding_blocks(path):
        if excerpt := program.source.excerpt(frame):
            quotes.add(excerpt, (block.first, *block.tests), "test")
            quotes.add(excerpt, [excerpt.line], "through")
    for frame in path:
        quotes.ranks[frame.file or "", frame.line or 0].update(program.paths[path])


class _Quotes:
    def __init__(self) -> None:
        self._files: dict[str, dict[int, tuple[str, LineRole]]] = defaultdict(dict)
        self._newer: set[str] = set()
        self.ranks: dict[tuple[str, int], set[int]] = defaultdict(set)

    def add(self, excerpt: Excerpt, numbers: Iterable[int], role: LineRole) -> None:
        """Quote some lines of an excerpt. A line keeps the most important of its roles."""
        text = dict(excerpt.text)
        for number in text.keys() & numbers:
            lines = self._files[excerpt.file]
            best = min(role, lines.get(number, ("", role))[1], key=_ROLES.index)
            lines[number] = text[number], best
        if excerpt.is_newer:
            self._newer.add(excerpt.file)

    def listings(self, culprits: frozenset[int]) -> list[Listing]:
        found = []
        for path, lines in self._files.items():
            quoted = []
            for number, (text, role) in sorted(lines.items()):
                ranks = self.ranks.get((path, number), set())
                is_culprit = bool(ranks) and ranks <= culprits
                quoted.append(QuotedLine(number, text, role, fold(ranks), is_culprit))
            found.append(Listing(os.path.basename(path), path, path in self._newer, quoted))
        return found
