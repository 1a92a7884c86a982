"""The ranks' variables at two times: both ends of the window, or two captures."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState
from hangscope.analysis.program.program import Program
from hangscope.analysis.program.source import Source
from hangscope.analysis.program.variables import Held, Variable, innermost_scopes, readings_by_node
from hangscope.model.capture import Frame, Node

Function = tuple[str | None, str | None]  # a file, and a name
Key = tuple[Function, str]


class Reading(NamedTuple):
    frames: dict[Function, Frame]  # innermost first
    values: dict[Key, str]


class Earlier(NamedTuple):
    """The same launch in an earlier capture."""

    launch: Launch
    seconds: float  # before the later one


class Movement(NamedTuple):
    state: ProcessState
    first: Reading
    last: Reading
    seconds: float

    def values(self, frame: Frame, name: str) -> tuple[str, str] | None:
        """Return a variable of a frame's function at both times, if it was read at both."""
        key = function_of(frame), name
        first, last = self.first.values.get(key), self.last.values.get(key)
        return (first, last) if first is not None and last is not None else None

    def still_value(self, frame: Frame, name: str) -> str | None:
        values = self.values(frame, name)
        return values[0] if values and values[0] == values[1] else None


class Movements:
    """Reads them as they are asked for, since a large job has too many to keep."""

    def __init__(self, program: Program, earlier: Earlier | None = None) -> None:
        self.program, self.earlier = program, earlier

    def of(self, states: Iterable[ProcessState]) -> Iterator[Movement]:
        """Yield those of the ranks whose variables were read twice."""
        source = self.program.source
        for node, readings in readings_by_node(states):
            before = self._in_earlier_capture([state.rank or 0 for state, _, _ in readings])
            for state, held, first_held in readings:
                last = _reading(node, held, source)
                if self.earlier:
                    first, seconds = before.get(state.rank), self.earlier.seconds
                else:
                    first = _reading(node, first_held, source)
                    seconds = state.lead.thread.variables_interval or 0
                if first and first.values and last.values:
                    yield Movement(state, first, last, seconds)

    def still_variables(self) -> list[Variable]:
        """Return the variables that changed on no rank, of those that every rank has."""
        ranks = self.program.launch.ranks
        variables: dict[Key, Variable] = {}
        for movement in self.of(ranks.values()):
            for key, value in movement.last.values.items():
                if movement.first.values.get(key) == value:
                    (_, function), name = key
                    variable = variables.setdefault(key, Variable(name, function))
                    variable.ranks.append(movement.state.rank or 0)
                    variable.values.append(value)
        return [variable for variable in variables.values() if len(variable.ranks) == len(ranks)]

    def _in_earlier_capture(self, ranks: list[int]) -> dict[int | None, Reading]:
        states = self.earlier.launch.states_of(ranks) if self.earlier else []
        return {
            state.rank: _reading(node, held, self.program.source)
            for node, readings in readings_by_node(states)
            for state, held, _ in readings
        }


def function_of(frame: Frame) -> Function:
    return frame.file, frame.function


def number_in(value: str) -> float:
    """Return NaN for a boolean, and for anything else that is no number."""
    try:
        return float(value)
    except ValueError:
        return math.nan


def is_real(value: str) -> bool:
    """Return whether a value is that of a floating-point variable."""
    return "." in value or "e-" in value or "e+" in value or value in ("inf", "-inf")


def _reading(node: Node, held: Held, source: Source) -> Reading:
    reading = Reading({}, {})
    for depth, scope in innermost_scopes(node, held):
        function, unset = function_of(scope.frame), source.unset(scope)
        reading.frames[function] = scope.frame
        for name, value in zip(scope.names, held[depth].values, strict=True):
            if value is not None and name not in unset:
                reading.values[function, name] = value
    return reading
