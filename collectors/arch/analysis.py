"""What the analysis of machine code yields, in terms that fit any CPU."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

MAX_ARGUMENTS = 13  # as many as any MPI function has
ENTRY_SP = "entry"  # the unknown that stands for the stack pointer on entry to a function


class AnalysisError(Exception):
    pass


class Value(NamedTuple):
    """A symbolic value: an unknown `base`, if any, plus a constant.

    It holds for the low `width` bytes."""

    base: Hashable
    offset: int
    width: int


class Argument(NamedTuple):
    """The unknown that a function was passed."""

    position: int


class Loaded(NamedTuple):
    """The unknown that one instruction read from memory."""

    at: int
    address: Value


Place = str | tuple[Hashable, int]  # a register, or memory at an unknown plus a constant
State = dict[Place, Value]


class Exit(NamedTuple):
    """A tail jump."""

    target: Value
    state: State


class Callees(NamedTuple):
    calls: list[int]  # their return addresses
    jumps: set[int]  # the starts of the functions that are jumped into


class CodeMemory(Protocol):
    """The part of target.address_space.AddressSpace that decoding needs."""

    def read(self, address: int, size: int) -> bytes: ...
    def word(self, address: int, size: int = 8) -> int | None: ...
    def common(self, address: int) -> int: ...
    def real(self, address: int) -> int: ...
    def image_at(self, common: int) -> object | None: ...
    def function_at(self, common: int) -> int | None: ...


class FunctionFlow(Protocol):
    """What holds at each instruction of a function, on every path that leads to it.

    A `pc` is exact where the thread was interrupted there, and otherwise is a return address.
    """

    exits: dict[int, Exit]

    def __hash__(self) -> int: ...

    def reaches(self, pc: int, exact: bool) -> bool: ...

    def state_at(self, pc: int, exact: bool) -> tuple[State, Value | None]:
        """Return the state before the instruction at `pc`, or the call that returns there, and the
        call's target."""


class Decoder(Protocol):
    """Analyses machine code. It uses common addresses, so one rank's result serves them all."""

    space: CodeMemory

    def flow(self, entry: int, trusts_spills: bool, deadline: float) -> FunctionFlow:
        """Analyse the function that begins at `entry`.

        Raises AnalysisError past the deadline, or where it cannot see every path.

        With `trusts_spills`, an argument that was put in memory is taken to stay there."""

    def passed_arguments(self, state: State, is_call: bool) -> dict[int, Value]:
        """Return the arguments, by position, of a function that is called or jumped to in
        `state`."""

    def calls_in_loops(self, pc: int, max_bytes: int) -> list[list[int]]:
        """Return the return addresses of the calls in each small loop around `pc`, smallest
        first."""

    def is_in_counting_loop(self, pc: int) -> bool:
        """Return whether an instruction is in a loop that only counts its rounds while it waits."""

    def ways_out_of(self, function: int) -> Callees | None:
        """Returns None for a function that has a jump whose target the code does not name."""

    def previous_calls(self, return_address: int) -> set[int]:
        """Return the return addresses of the calls of the same function that can come right before
        one."""
