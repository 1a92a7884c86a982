"""The analyses of aarch64 code that the rest of the collector asks for."""

from ..analysis import State, Value
from .dataflow import Flow
from .instructions import Code
from .values import passed_arguments


class ArmDecoder(Code):
    """The arch.analysis.Decoder for aarch64."""

    def flow(self, entry: int, trusts_spills: bool, deadline: float) -> Flow:
        return Flow(self, entry, trusts_spills, deadline)

    def passed_arguments(self, state: State, is_call: bool) -> dict[int, Value]:
        """Return the arguments by position. On this CPU a call passes them just as a jump does."""
        return passed_arguments(state)

    def is_in_counting_loop(self, pc: int) -> bool:
        """Such loops are not recognised on this CPU."""
        return False
