"""The analyses of x86-64 code that the rest of the collector asks for."""

from ..analysis import State, Value
from .control_flow import ControlFlow
from .dataflow import Flow
from .instructions import Code
from .values import passed_arguments


class X86Decoder(Code):
    """See arch.analysis.Decoder."""

    def __init__(self) -> None:
        super().__init__()
        self._control_flows: dict[int, ControlFlow] = {}

    def flow(self, entry: int, trusts_spills: bool, deadline: float) -> Flow:
        return Flow(self, entry, trusts_spills, deadline)

    def passed_arguments(self, state: State, is_call: bool) -> dict[int, Value]:
        return passed_arguments(state, is_call)

    def calls_in_loops(self, pc: int, max_bytes: int) -> list[list[int]]:
        near = [found for found in self.sweep(pc - 1) if abs(found.address - pc) <= max_bytes]
        loops = []
        for jump in near:
            target = jump.operands[0] if jump.is_jump else None
            if isinstance(target, int) and jump.end - max_bytes <= target <= pc <= jump.end:
                loops.append(range(target + 1, jump.end + 1))
        returns = [found.end for found in near if found.mnemonic == "call"]
        return [[at for at in returns if at in loop] for loop in sorted(loops, key=len)]

    def previous_calls(self, return_address: int) -> set[int]:
        function = self.space.function_at(return_address - 1)
        if not function:
            return set()
        if function not in self._control_flows:
            self._control_flows[function] = ControlFlow(self.sweep(function))
        return self._control_flows[function].previous_calls(return_address)
