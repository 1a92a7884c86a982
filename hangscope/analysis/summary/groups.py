"""The wait graph at a size that fits a screen: ranks in the same state are one group."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from itertools import chain, repeat

from msgspec.structs import astuple, replace

from hangscope.analysis.diagnosis import Edge, Group
from hangscope.analysis.graph.waits import Vertex, Wait, Waitpoint, is_point
from hangscope.analysis.job.sites import Site, place
from hangscope.analysis.job.states import IDLING, IN_CALL, ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import by_place, file_work_text, listed, name_ranks, polled_text
from hangscope.analysis.runtimes.registry import AnalysedLaunch
from hangscope.analysis.summary.awaited import AwaitedRanks
from hangscope.analysis.summary.process_rows import process_rows
from hangscope.analysis.summary.task_rows import task_rows
from hangscope.model.capture import Frame
from hangscope.model.ranksets import fold, without

MAX_SINGLED_OUT = 4  # culprits that wait for different things get a row each, up to this many
MAX_COLLECTIVES_APART = 8  # ranks at one place in more collectives than this share a row
MAX_HELPERS = 12
_NOT_SHOWN = (
    "collective",
    "queued",
    "anyone",
    "caller",
)  # arrows pass through these to what lies behind

End = tuple[int, bool, bool]  # a group, whether the wait is inferred, and whether it is a choice


class Grouping:
    def __init__(self, analysed: AnalysedLaunch, culprits: frozenset[int], victims: frozenset[int]):
        self._analysis, self._runtimes = analysed
        self._graph, self._launch = self._analysis.graph, self._analysis.launch
        self._culprits, self._victims = culprits, victims
        self._awaited = AwaitedRanks(self._graph)
        self._ends_by_point: dict[Vertex, set[End]] = {}
        self.groups: list[Group] = []
        self.index: dict[Vertex, int] = {}  # each vertex's group
        self._members: dict[int, list[Vertex]] = defaultdict(list)
        self._add_ranks()
        self._add_unseen()
        self.places: list[Frame] = []  # of the rows that are no ranks
        tasks = (row for runtime in self._runtimes for row in runtime.task_rows(self._analysis))
        for row, vertices, frame in chain(task_rows(tasks), process_rows(self._analysis)):
            if not vertices or not self.index.keys() >= set(vertices):
                self._add(row, vertices)
                self.places += [frame] if frame else []
        self._add_helpers()

    def of_each_rank(self) -> list[int]:
        """Its group, in the order of the classes."""
        return [self.index[state.vertex] for alike in self._launch.classes for state in alike]

    def edges(self) -> list[Edge]:
        edges: set[tuple[int, int, bool, bool]] = set()
        for group, vertices in self._members.items():
            between_groups: set[Vertex] = set()
            for wait in self._graph.waits_of(vertices):
                if wait.any_of or wait.inferred:
                    edges.update((group, *end) for end in self._ends_of(next(iter(wait.waiters))))
                else:
                    between_groups.update(wait.targets)
            edges.update((group, *end) for end in self._ends(Wait((), between_groups), False))
        return [Edge(*edge) for edge in sorted(edges)]

    def _ends_of(self, vertex: Vertex) -> set[End]:
        wait = self._graph.wait_of(vertex)
        # A collective needs all its absent members; only the proof makes do with one.
        is_choice = wait.any_of and len(wait.targets) > 1 and not is_point(vertex, "collective")
        return self._ends(wait, is_choice)

    def _ends(self, wait: Wait, is_choice: bool) -> set[End]:
        ends = set()
        for target in wait.targets:
            is_inferred = target in wait.inferred
            if target in self.index:
                ends.add((self.index[target], is_inferred, is_choice))
            elif is_point(target, *_NOT_SHOWN) and not self._graph.wait_of(target).idle:
                if target not in self._ends_by_point:
                    self._ends_by_point[target] = self._ends_of(target)
                for group, inferred, choice in self._ends_by_point[target]:
                    ends.add((group, inferred or is_inferred, choice or is_choice))
        return ends

    def _add(self, group: Group, vertices: Collection[Vertex]) -> None:
        self._members[len(self.groups)] += vertices
        self.index.update(zip(vertices, repeat(len(self.groups))))
        self.groups.append(group)

    def _add_ranks(self) -> None:
        # Two calls on one line, or two instructions of it, would give rows that read the same.
        rows: dict[Hashable, tuple[Group, set[int]]] = {}
        for sides in self._sides_by_state():
            if len(sides) > MAX_COLLECTIVES_APART:
                sides, awaited = [list(chain.from_iterable(sides))], self._awaited_by_all(sides)
            else:
                awaited = None
            for states in sides:
                row = self._row_of(states, awaited or self._waiting_for(states))
                key = astuple(row), states[0].lead.group
                rows.setdefault(key, (row, set()))[1].update(ranks_of(states))
        for row, ranks in sorted(rows.values(), key=lambda r: (not r[0].culprit, min(r[1]))):
            self._add(replace(row, ranks=fold(ranks), count=len(ranks)), ranks)

    def _sides_by_state(self) -> Iterator[list[list[ProcessState]]]:
        """For each place, status and part in the fault, the ranks in each collective."""
        in_collective = self._collectives_by_waiter()
        for states in by_place(self._launch.ranks.values()).values():
            by_state: dict[Hashable, dict[int | None, list[ProcessState]]]
            by_state = defaultdict(lambda: defaultdict(list))
            for state in states:
                sides = by_state[state.status, self._part_in_fault(state)]
                sides[in_collective.get(state.vertex)].append(state)
            yield from (list(sides.values()) for sides in by_state.values())

    def _awaited_by_all(self, sides: list[list[ProcessState]]) -> str:
        targets = (target for side in sides for target in self._graph.targets(side[0].vertex))
        awaited = self._awaited.behind(targets)
        return name_ranks(awaited) if awaited else "not known"

    def _collectives_by_waiter(self) -> dict[Vertex, int]:
        """A number for the collective that each waits for."""
        found: dict[Vertex, int] = {}
        for at, point in enumerate(self._graph.points):
            if point.kind == "collective":
                found |= dict.fromkeys(self._graph.direct_waiters([point]), at)
        for at, point in enumerate(self._graph.points):
            # A rank's messages on its GPU are its own, and it stands at the first of its targets.
            for waiter in self._graph.direct_waiters([point]) if point.kind == "queued" else ():
                if next(iter(self._graph.targets(waiter))) == point:
                    found[waiter] = at
        return found

    def _row_of(self, states: list[ProcessState], waiting_for: str) -> Group:
        """All but its ranks."""
        first, site = states[0], states[0].lead.site
        return Group(
            "",
            0,
            first.status,
            first.lead.doing,
            _where(site),
            waiting_for,
            culprit=first.rank in self._culprits,
            victim=first.rank in self._victims and first.rank not in self._culprits,
            via=first.lead.library_call,
        )

    def _part_in_fault(self, state: ProcessState) -> Hashable:
        if state.rank not in self._culprits:
            return "victim" if state.rank in self._victims else "none"
        is_few = len(self._culprits) <= MAX_SINGLED_OUT
        return "culprit", self._waiting_for([state]) if is_few else None

    def _add_unseen(self) -> None:
        launch = self._launch
        status = "gone" if launch.gone or launch.departed else "not captured"
        blamed = launch.unseen & self._culprits
        for ranks in filter(
            None, (blamed, without(launch.unseen, blamed) if blamed else launch.unseen)
        ):
            is_culprit = ranks <= self._culprits
            self._add(Group(fold(ranks), len(ranks), status, status, "", "", is_culprit), ranks)

    def _add_helpers(self) -> None:
        """Locks, pipes, threads and other processes, those with one label as one."""
        room = len(self.groups) + MAX_HELPERS
        by_label: dict[str, int] = {}
        for vertex in self._graph.points:
            if vertex.kind in _NOT_SHOWN or vertex in self.index:
                continue
            if vertex.label in by_label:
                self.index[vertex] = by_label[vertex.label]
                self._members[by_label[vertex.label]].append(vertex)
            elif len(self.groups) < room:
                waiter = self._analysis.waiters.known.get(vertex)
                where = waiter and f"{waiter.thread.doing} {place(waiter.thread.site.location)}"
                by_label[vertex.label] = len(self.groups)
                group = Group("", 0, vertex.kind, vertex.label, (where or "").strip(), "", False)
                self._add(group, [vertex])

    def _waiting_for(self, states: list[ProcessState]) -> str:
        first = states[0]
        if first.status == Status.COMMUNICATING:
            return "(making progress)"
        if (
            first.status == Status.COMPUTING
            and len(states) == 1
            and (work := file_work_text(first))
        ):
            return f"({work})"
        if first.lead.call and first.status in (Status.COMPUTING, *IDLING):
            return (
                "(at work in a thread)"
                if first.lead.status in IN_CALL
                else f"({first.status} in it)"
            )
        if text := polled_text(first.lead):
            return text
        for runtime in self._runtimes:
            if text := runtime.waiting_for(self._analysis, states):
                return text
        if (wait := self._graph.wait_of(first.vertex)).inferred and wait.lock:
            return wait.label  # the threads that could end it are only candidates
        points = [t for t in self._graph.targets(first.vertex) if isinstance(t, Waitpoint)]
        holders = self._awaited.behind(points) - {first.rank}
        labels = listed(point.label for point in points)
        return f"{labels} ({name_ranks(holders)})" if holders else labels


def _where(site: Site) -> str:
    """A line of an installed application says little without its function."""
    location, where = site.location, place(site.location)
    if location and location.module and location.line and not site.has_user_code:
        where = f"{location.function or '?'} at {where}"
    under = site.under and (site.under.function or "").rpartition("::")[2]
    return f"{where} under {under}" if under else where
