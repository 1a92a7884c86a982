"""The analyses of x86-64 code that the rest of the collector asks for."""

from ..analysis import State, Value
from .counting_loops import only_counts
from .dataflow import Flow
from .instructions import Code
from .values import passed_arguments


class X86Decoder(Code):
    """The arch.analysis.Decoder for x86-64."""

    def flow(self, entry: int, trusts_spills: bool, deadline: float) -> Flow:
        return Flow(self, entry, trusts_spills, deadline)

    def passed_arguments(self, state: State, is_call: bool) -> dict[int, Value]:
        return passed_arguments(state, is_call)

    def is_in_counting_loop(self, pc: int) -> bool:
        return only_counts(self, pc)
