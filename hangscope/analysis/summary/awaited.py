"""The nearest ranks that a rank waits for, through whatever lies between them."""

from collections.abc import Iterable

from hangscope.analysis.graph.wait_graph import WaitGraph
from hangscope.analysis.graph.waits import Vertex, Waitpoint, ranks_in
from hangscope.analysis.job.classes import RankClass
from hangscope.analysis.job.states import Status
from hangscope.model.ranksets import fold

MAX_LISTED_CANDIDATES = 1024


class AwaitedRanks:
    def __init__(self, graph: WaitGraph) -> None:
        self._graph = graph
        self._by_point: dict[Waitpoint, tuple[frozenset[int], str]] = {}

    def of_class(self, alike: RankClass) -> list[str | None]:
        """For each of its ranks, folded. None where that is not known."""
        if alike[0].status == Status.UNKNOWN:
            return [None] * len(alike)
        targets = self._graph.targets(alike[0].vertex)
        if len(targets) != 1 or not isinstance(point := next(iter(targets)), Waitpoint):
            return [fold(self.behind(targets))] * len(alike)
        ranks, folded = self._nearest(point)
        # A wildcard's candidates include the waiter; removing it for each of many is quadratic.
        if len(ranks) >= MAX_LISTED_CANDIDATES:
            return [folded] * len(alike)
        return [fold(ranks - {s.rank}) if s.rank in ranks else folded for s in alike]

    def behind(self, targets: Iterable[Vertex]) -> set[int]:
        ranks = set()
        for target in targets:
            if isinstance(target, int):
                ranks.add(target)
            elif isinstance(target, Waitpoint) and not self._graph.wait_of(target).idle:
                ranks |= self._nearest(target)[0]
        return ranks

    def _nearest(self, point: Waitpoint) -> tuple[frozenset[int], str]:
        """As a set, and folded."""
        if point not in self._by_point:
            points, seen = [point], {point}
            reached: list[Vertex] = []
            for current in points:
                targets = self._graph.targets(current)
                fresh = {target for target in targets if isinstance(target, Waitpoint)} - seen
                seen |= fresh
                points += fresh
                reached += targets
            ranks = ranks_in(reached)
            self._by_point[point] = ranks, fold(ranks)
        return self._by_point[point]
