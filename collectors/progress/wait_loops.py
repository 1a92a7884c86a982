"""The functions in which a stripped MPI library spins.

MPICH's collectives watch a flag in shared memory, and call the progress loop so seldom that 1
sample in 40 catches it. Without names, such a function is known by having made that call.
"""

from hangscope.model.capture import Stack
from hangscope.model.mpi_names import mpi_entry

Callers = Stack  # of a function, up to the MPI call. They stand for the name that it lacks


class WaitLoops:
    """Of one node, since what one rank shows of its library holds for the others."""

    def __init__(self) -> None:
        self._known: set[Callers] = set()

    def learn(self, waiting: Stack) -> None:
        """From a sample that shows a sign of waiting."""
        for at in range(len(waiting)):
            if callers := callers_if_nameless(waiting[at:]):
                self._known.add(callers)

    def __contains__(self, callers: Callers | None) -> bool:
        return callers in self._known


def callers_if_nameless(stack: Stack) -> Callers | None:
    """Those of the innermost frame, if it is a function of the MPI library that has no name."""
    if stack[0].function:
        return None
    _, entry = mpi_entry(stack)
    if entry and stack[0].module == stack[entry].module:
        return stack[1 : entry + 1]
    return None
