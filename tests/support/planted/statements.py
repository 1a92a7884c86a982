"""The statements of a program, in terms that C, Fortran and Python can all spell.

An expression is text that all three read alike: integers, + - * and one comparison, of the
variables that `variables_of` lists. `bad` is 1 only on the faulty ranks, in the faulty step.
"""

from dataclasses import dataclass

LARGE = 80_000  # integers: past the eager limits of all the libraries
ANY = "MPI_ANY_SOURCE"
COMMUNICATORS = ("world", "twin", "ring", "row", "inter", "pair0", "pair1", "pair2")


@dataclass
class Data:
    """A buffer with its count and datatype. A reduction's first buffer is `bare`, without them."""

    slot: int
    count: object
    bare: bool = False


@dataclass
class Varying:
    """A buffer with a count for each rank."""

    slot: int
    counts: str  # `sends` or `receives`


@dataclass
class Call:
    name: str
    arguments: tuple = ()  # those before the communicator
    on: str = "world"
    request: int | None = None


@dataclass
class Complete:
    """MPI_Start, MPI_Wait, MPI_Waitall or a loop around MPI_Test, on the first few requests."""

    how: str
    count: int = 1


@dataclass
class If:
    condition: str
    then: list
    otherwise: list = ()


@dataclass
class Repeat:
    """A loop whose variable `turn` counts from 0."""

    times: object
    body: list


@dataclass
class Counts:
    """Sets the arrays of counts, each to a list of expressions."""

    sends: list
    receives: list


@dataclass
class Compute:
    """Works for ever, with no call of MPI."""


@dataclass
class RawC:
    code: str


def variables_of(rank, size):
    return {
        "rank": rank,
        "left": (rank - 1) % size,
        "right": (rank + 1) % size,
        "across": (rank + 2) % size,
        "partner": rank ^ 1,
        "place": rank // 2,
    }


def calls_made(statements, variables):
    """Yield each call that a rank with these variables would come to, and its variables there."""
    for statement in statements:
        if isinstance(statement, Call):
            yield statement, variables
        elif isinstance(statement, If):
            is_true = value_of(statement.condition, variables)
            yield from calls_made(statement.then if is_true else statement.otherwise, variables)
        elif isinstance(statement, Repeat):
            for turn in range(value_of(statement.times, variables)):
                yield from calls_made(statement.body, variables | {"turn": turn})


def value_of(expression, variables):
    return eval(str(expression), {}, variables)
