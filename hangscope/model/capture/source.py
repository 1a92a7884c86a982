"""The program's variables, and the source around its frames."""

from typing import Literal

from hangscope.model.capture.base import Frame, Index, Value
from hangscope.model.privacy import (
    CodePath,
    SourceText,
    Symbol,
)


class Scope(Value, frozen=True):
    """The names of the numbers and booleans that a native or Python frame holds."""

    frame: Frame
    names: tuple[SourceText, ...]
    declared_later: tuple[SourceText, ...] = ()  # on the frame's line or below, by the debug info


class Variables(Value, frozen=True):
    scope: Index  # into Node.scopes
    values: tuple[SourceText | None, ...]  # one a name: "11", "nan", "true"; None if not read


class Block(Value, frozen=True):
    """A loop or branch in the source."""

    kind: Literal["loop", "branch"]
    first: int  # a line, as are the rest
    last: int
    tests: tuple[int, ...] = ()  # where it is decided whether to enter, repeat or leave it
    names: tuple[SourceText, ...] = ()  # that those tests use
    counters: tuple[SourceText, ...] = ()  # the variables to which a loop adds one
    index: SourceText | None = None  # of a counted loop, if it later tells how far the loop went
    condition: SourceText | None = None  # that holds in a branch, spelled as for a Guard
    # Each variable of a loop's tests that the loop adds another variable to, with that other.
    increments: tuple[tuple[SourceText, SourceText], ...] = ()


class Guard(Value, frozen=True):
    """A branch of the source that decides whether a call is made.

    Its condition is a Python expression, in which RANK and SIZE are those of the world, and
    UNKNOWN is a variable that changes on the way. It is None where it was not understood.
    """

    line: int  # of the `if`, for all of its arms
    condition: SourceText | None = None


class SourceCall(Value, frozen=True):
    """A communication call in the function of an excerpt, or in a helper or macro that it uses."""

    name: Symbol  # such as MPI_Send, whatever the language
    line: int  # in the excerpt's function, as is the next
    last: int  # where the statement ends
    order: Literal["earlier", "here", "later", "other arm"]  # as seen from the excerpt's line
    repeats: bool = False  # a loop holds both the call and the excerpt's line
    has_own_loop: bool = False
    guards: tuple[Guard, ...] = ()  # without those that also hold the excerpt's line
    # The arguments, spelled like a guard's condition.
    peer: SourceText | None = None  # or the root
    tag: SourceText | None = None
    group: SourceText | None = None


class Excerpt(Value, frozen=True):
    """The source around the line of a frame."""

    file: CodePath
    line: int
    text: tuple[tuple[int, SourceText], ...] = ()  # numbered lines; none in a public copy
    enclosing: tuple[Block, ...] | None = None  # innermost first; None where not understood
    is_newer: bool = False  # the file changed after the program was built, or a script started
    unset: tuple[SourceText, ...] = ()  # variables that are not shown to have a value at this line
    calls: tuple[SourceCall, ...] = ()  # the nearest, in the order of the source
