"""The variables of the ranks' lead threads, each with its values across the ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.program.source import Source
from hangscope.model.capture import Frame, Scope, Thread, Variables

Key = tuple[str | None, str | None, str]  # the file, the function and the name


@dataclass(eq=False)
class Variable:
    name: str
    function: str | None
    values: dict[int, str] = field(default_factory=dict)  # by rank
    is_lost: bool = False  # on some rank, the optimiser did not keep it

    @cached_property
    def counts(self) -> Counter[str]:
        """How many ranks have each value."""
        return Counter(self.values.values())

    def ranks_with(self, value: str) -> frozenset[int]:
        if value not in self.counts:
            return frozenset()
        return frozenset(rank for rank, its in self.values.items() if its == value)

    def values_on(self, ranks: Iterable[int]) -> set[str]:
        return set(filter(None, map(self.values.get, ranks)))


class JobVariables:
    """Nothing is gathered until it is asked for."""

    def __init__(self, launch: Launch, source: Source) -> None:
        self._launch, self._source = launch, source

    def __iter__(self) -> Iterator[Variable]:
        return iter(self._by_key.values())

    def named(self, frame: Frame, names: Iterable[str]) -> list[Variable]:
        """Of a frame's function, on every rank that is in it."""
        found = (self._by_key.get((frame.file, frame.function, name)) for name in names)
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def _by_key(self) -> dict[Key, Variable]:
        rows: dict[Scope, dict[int, tuple[str | None, ...]]] = defaultdict(dict)
        for rank, state in self._launch.ranks.items():
            if state.lead.thread.variables:
                for scope, values in innermost_scopes(state, _reading_of(state.lead.thread)):
                    rows[scope][rank] = values
        variables: dict[Key, Variable] = {}
        for scope, by_rank in rows.items():
            excerpt = self._source.excerpt(scope.frame)
            unset = excerpt.unset if excerpt and not excerpt.is_newer else ()
            columns = zip(*by_rank.values(), strict=True)
            for name, column in zip(scope.names, columns, strict=True):
                if name not in unset:
                    key = scope.frame.file, scope.frame.function, name
                    variable = variables.setdefault(key, Variable(name, scope.frame.function))
                    read = compress(by_rank, column)
                    variable.values.update(zip(read, filter(None, column), strict=True))
                    variable.is_lost |= None in column
        return variables


def innermost_scopes(
    state: ProcessState, held: Iterable[Variables]
) -> Iterator[tuple[Scope, tuple[str | None, ...]]]:
    """Of a function that has called itself, only the last call."""
    seen = set()
    for variables in held:
        scope = state.node.scopes[variables.scope]
        function = scope.frame.file, scope.frame.function
        if function not in seen and len(scope.names) == len(variables.values):
            seen.add(function)
            yield scope, variables.values


def _reading_of(thread: Thread) -> tuple[Variables, ...]:
    """The last, unless the first caught more NaNs: a call may just be writing over one."""
    if not thread.earlier_variables:
        return thread.variables
    readings = thread.variables, thread.earlier_variables
    return max(readings, key=lambda held: sum(variables.values.count("nan") for variables in held))


def short_value(value: str) -> str:
    """A float to six digits."""
    try:
        return f"{float(value):.6g}" if "." in value else value
    except ValueError:
        return value
