"""The variables of the ranks' lead threads, each with its values across the ranks."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.program.source import Source
from hangscope.model.capture import Frame, Node, Scope, Variables

Key = tuple[str | None, str | None, str]  # the file, the function and the name
Held = tuple[Variables, ...]  # by the frames of one thread, innermost first


@dataclass(eq=False)
class Variable:
    name: str
    function: str | None
    ranks: list[int] = field(default_factory=list)  # on which it was read
    values: list[str] = field(default_factory=list)  # one for each of those
    is_lost: bool = False  # on some rank, the optimiser did not keep it

    @cached_property
    def counts(self) -> Counter[str]:
        """How many ranks have each value."""
        return Counter(self.values)

    def ranks_with(self, value: str) -> frozenset[int]:
        if value not in self.counts:
            return frozenset()
        return frozenset(compress(self.ranks, map(value.__eq__, self.values)))

    def values_on(self, ranks: Set[int]) -> set[str]:
        return set(compress(self.values, map(ranks.__contains__, self.ranks)))

    def values_beside(self, ranks: Set[int]) -> list[str]:
        """Return the value on each rank that is not in `ranks`."""
        pairs = zip(self.ranks, self.values, strict=True)
        return [value for rank, value in pairs if rank not in ranks]

    def was_read_on(self, ranks: frozenset[int]) -> bool:
        return not ranks.difference(self.ranks)


class JobVariables:
    """The variables of all ranks, gathered only when they are asked for.

    Facts need only those that conditions and loops name. The rest can wait until a large job's
    graph has been freed."""

    def __init__(self, launch: Launch, source: Source) -> None:
        self._launch, self._source = launch, source

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._all.values())

    def named(self, frame: Frame, names: Iterable[str]) -> list[Variable]:
        """Return the variables of a frame's function that have these names, which a block must
        use."""
        found = (self._in_blocks.get((frame.file, frame.function, name)) for name in names)
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def _names(self) -> set[str]:
        scopes = {scope for node in self._launch.nodes for scope in node.scopes}
        return {name for scope in scopes for name in scope.names}

    @cached_property
    def _in_blocks(self) -> dict[Key, Variable]:
        names = self._names & self._source.names_in_blocks
        return self._gather(names, {}) if names else {}

    @cached_property
    def _all(self) -> dict[Key, Variable]:
        if self._names <= self._source.names_in_blocks:
            return self._in_blocks
        return self._gather(self._names, self._in_blocks)

    def _gather(self, names: Set[str], known: dict[Key, Variable]) -> dict[Key, Variable]:
        """Collect the variables with these names from all ranks, and reuse the `known` ones."""
        variables: dict[Key, Variable] = {}
        for scope, ranks, rows in self._rows_by_scope():
            unset = self._source.unset(scope)
            for name, column in zip(scope.names, zip(*rows, strict=True), strict=True):
                key = scope.frame.file, scope.frame.function, name
                if name in unset or name not in names:
                    continue
                if key in known:
                    variables[key] = known[key]
                    continue
                variable = variables.setdefault(key, Variable(name, scope.frame.function))
                variable.ranks += compress(ranks, column)
                variable.values += filter(None, column)
                variable.is_lost |= None in column
        return variables

    def _rows_by_scope(self) -> Iterator[tuple[Scope, list[int], list[tuple[str | None, ...]]]]:
        """Yield each scope with the ranks of one node that are in it, and their values there."""
        for node, readings in readings_by_node(self._launch.ranks.values()):
            by_scopes: dict[Hashable, tuple[list[int], list[Held]]] = {}
            for state, held, earlier in readings:
                held = _reading_to_show(held, earlier) if earlier else held
                shape = tuple([(variables.scope, len(variables.values)) for variables in held])
                ranks, rows = by_scopes.get(shape) or by_scopes.setdefault(shape, ([], []))
                ranks.append(state.rank or 0)
                rows.append(held)
            for ranks, rows in by_scopes.values():
                for depth, scope in innermost_scopes(node, rows[0]):
                    yield scope, ranks, [held[depth].values for held in rows]


def readings_by_node(
    states: Iterable[ProcessState],
) -> Iterator[tuple[Node, list[tuple[ProcessState, Held, Held]]]]:
    """Yield each node with the last and the earlier variables of its ranks' lead threads.

    Every rank has its own values, so those of a large job are unfolded one node at a time."""
    by_node = defaultdict(list)
    for state in states:
        by_node[state.outline].append(state)
    for outline, on_node in by_node.items():
        if not outline.node.scopes:
            continue
        fields = "variables", "earlier_variables"
        last, first = outline.of_main_threads(*fields)
        readings = []
        for state in on_node:
            if state.equivalents.is_exact:
                thread = state.lead.thread
                readings.append((state, thread.variables, thread.earlier_variables))
            else:
                place = state.equivalents.places[state.at]
                readings.append((state, last[place], first[place]))
        yield outline.node, readings


def innermost_scopes(node: Node, held: Held) -> Iterator[tuple[int, Scope]]:
    """Yield each scope with its index in `held`. A recursive function gives only its last call."""
    seen = set()
    for depth, variables in enumerate(held):
        scope = node.scopes[variables.scope]
        function = scope.frame.file, scope.frame.function
        if function not in seen and len(scope.names) == len(variables.values):
            seen.add(function)
            yield depth, scope


def _reading_to_show(last: Held, first: Held) -> Held:
    """Return the last reading, unless the first has more NaNs, which a call may be overwriting."""
    readings = (last, first) if last else (last,)
    return max(readings, key=lambda held: sum(variables.values.count("nan") for variables in held))


def short_value(value: str) -> str:
    """Round a float to six digits, and return any other value as it is."""
    try:
        return f"{float(value):.6g}" if "." in value else value
    except ValueError:
        return value
