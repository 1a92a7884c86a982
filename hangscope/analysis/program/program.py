"""One launch's source and variables, with the paths that its ranks took through them."""

from functools import cached_property

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import Status
from hangscope.analysis.program.divergence import Path, ranks_by_path, shared_depth
from hangscope.analysis.program.source import Source
from hangscope.analysis.program.variables import JobVariables, Variable
from hangscope.model.capture import Block, Frame

MAX_PATHS = 64  # ranks that compute can each be somewhere else
BLOCKS_THAT_DECIDE = 2


class Program:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.source = Source(launch.capture)
        self.variables = JobVariables(launch, self.source)
        self.other_places: list[Frame] = []  # where tasks, threads and child processes are

    @cached_property
    def paths(self) -> dict[Path, list[int]]:
        """The ranks on each path through the program, the largest group first."""
        return ranks_by_path(self.launch.ranks.values())

    @cached_property
    def communicating(self) -> frozenset[int]:
        return self.launch.ranks_that_are(Status.COMMUNICATING)

    def divergence_depth(self, path: Path) -> int:
        """Return the index of the frame in which a path leaves the commonest other, or else its
        last."""
        others = (other for other in self.paths if other is not path)
        return min(shared_depth(path, next(others, path)), len(path) - 1)

    def deciding_blocks(self, path: Path) -> list[tuple[Frame, Block]]:
        """Return the nearest loops and branches around a path's last line and where it diverges."""
        depth = self.divergence_depth(path)
        # A branch that every rank took has decided nothing. A loop still tells how far they are.
        shared = [
            entry for entry in self.source.blocks_along(path[:depth]) if entry[1].kind == "loop"
        ]
        at_fork = [
            (frame, block)
            for frame, block in self.source.blocks_along((path[depth],))
            if block.kind == "loop" or not self._holds_every_path(frame, block, depth)
        ]
        inner = self.source.blocks_along(path[depth + 1 :])
        nearest = [*inner, *at_fork, *shared][:BLOCKS_THAT_DECIDE]
        at_divergence = [*at_fork, *shared][:BLOCKS_THAT_DECIDE]
        found = {(frame.file, block): (frame, block) for frame, block in (*at_divergence, *nearest)}
        return list(found.values())

    def _holds_every_path(self, frame: Frame, block: Block, depth: int) -> bool:
        frames = (path[min(depth, len(path) - 1)] for path in self.paths)
        return len(self.paths) > 1 and all(
            other.file == frame.file and block.first <= (other.line or 0) <= block.last
            for other in frames
        )

    @cached_property
    def tested(self) -> list[Variable]:
        """The variables in the conditions that led some rank to where it is."""
        return self._of_blocks(counters=False)

    @cached_property
    def counters(self) -> list[Variable]:
        return self._of_blocks(counters=True)

    def _of_blocks(self, counters: bool) -> list[Variable]:
        paths = list(self.paths) if self.source else []
        found = (
            variable
            for path in dict.fromkeys(paths[:MAX_PATHS] + paths[-MAX_PATHS:])
            for frame, block in self.deciding_blocks(path)
            for variable in self.variables.named(frame, block.counters if counters else block.names)
        )
        return list(dict.fromkeys(found))
