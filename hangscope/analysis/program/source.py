"""Looking up the source that the collectors recorded."""

from collections.abc import Iterator
from functools import cached_property

from hangscope.analysis.program.divergence import Path, shared_depth
from hangscope.model.capture import Block, Capture, Excerpt, Frame, Scope
from hangscope.model.folding import outlined_nodes


class Source:
    def __init__(self, capture: Capture) -> None:
        self._excerpts = {
            (e.file, e.line): e for node in outlined_nodes(capture) for e in node.excerpts
        }

    def __bool__(self) -> bool:
        return bool(self._excerpts)

    @cached_property
    def names_in_blocks(self) -> set[str]:
        """The names that any loop or branch tests or counts with."""
        blocks = (block for excerpt in self._excerpts.values() for block in excerpt.enclosing or ())
        return {name for block in blocks for name in (*block.names, *block.counters)}

    def excerpt(self, frame: Frame | None) -> Excerpt | None:
        return self._excerpts.get((frame.file or "", frame.line or 0)) if frame else None

    def line(self, frame: Frame | None) -> str | None:
        """Return the text of a frame's line."""
        excerpt = self.excerpt(frame)
        text = excerpt and dict(excerpt.text).get(excerpt.line)
        return text.strip() if text else None

    def unset(self, scope: Scope) -> tuple[str, ...]:
        """Return a scope's variables that may have no value yet.

        Where the source is missing or was not understood, only their declarations tell."""
        excerpt = self.excerpt(scope.frame)
        if excerpt and self.blocks(scope.frame) is not None:
            return excerpt.unset
        return scope.declared_later

    def blocks(self, frame: Frame) -> tuple[Block, ...] | None:
        """Return the blocks around a frame's line, innermost first, or None without trusted
        source."""
        excerpt = self.excerpt(frame)
        return excerpt.enclosing if excerpt and not excerpt.is_newer else None

    def is_unconditional(self, path: Path) -> bool:
        """Return whether a path is known to lie in no loop or branch."""
        return bool(path) and all(self.blocks(frame) == () for frame in path)

    def has_come_through(self, path: Path, earlier: Path) -> bool:
        """Return whether no loop or branch leads to `path` without passing the line of
        `earlier`."""
        depth = shared_depth(path, earlier)
        if depth >= min(len(path), len(earlier)):
            return False
        here, there = path[depth], earlier[depth]
        around = self.blocks(there)
        if around is None or (here.function, here.file) != (there.function, there.file):
            return False
        line = here.line or 0
        is_in_all = all(block.first <= line <= block.last for block in around)
        is_plain_call = all(self.blocks(frame) == () for frame in earlier[depth + 1 :])
        return line > (there.line or 0) and is_in_all and is_plain_call

    def blocks_along(self, path: Path) -> Iterator[tuple[Frame, Block]]:
        """Yield the blocks around all the frames of a path, innermost first."""
        for frame in reversed(path):
            yield from ((frame, block) for block in self.blocks(frame) or ())
