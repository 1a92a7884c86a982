"""The statements of a program, in terms that C, Fortran and Python can all spell.

An expression is text that all three read alike: integers, + - * and one comparison, of the
variables in VARIABLES. `bad` is 1 only on the faulty rank, in the step in which it goes wrong.
"""

from dataclasses import dataclass

RANKS = 4
SLOT = 400_000  # integers in each buffer
LARGE = 80_000  # past the eager limits, and small enough for a slot to hold one from each rank
VARIABLES = ("rank", "left", "right", "across", "partner", "step", "bad")
COMMUNICATORS = ("world", "twin", "ring", "inter", "pair0", "pair1", "pair2")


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
class Counts:
    """Sets the arrays of counts, each to a list of expressions."""

    sends: list
    receives: list


@dataclass
class RawC:
    code: str


def variables_of(rank):
    return {
        "rank": rank,
        "left": (rank - 1) % RANKS,
        "right": (rank + 1) % RANKS,
        "across": (rank + 2) % RANKS,
        "partner": rank ^ 1,
    }


def calls_made(statements, variables):
    """Each call that a rank with these variables would come to, if none blocked."""
    for statement in statements:
        if isinstance(statement, Call):
            yield statement
        elif isinstance(statement, If):
            taken = (
                statement.then if value_of(statement.condition, variables) else statement.otherwise
            )
            yield from calls_made(taken, variables)


def value_of(expression, variables):
    return eval(str(expression), {}, variables)
