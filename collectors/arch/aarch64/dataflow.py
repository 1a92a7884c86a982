"""What holds at each instruction of a function, on every path that leads to it."""

from ..analysis import ENTRY_SP, AnalysisError, Exit, State, Value
from ..dataflow import Paths
from .instructions import Code, Instruction
from .values import Machine, Table, entry_state

MAX_TABLE_ENTRIES = 2048


class Flow(Paths):
    """The values at each instruction of an aarch64 function. See arch.analysis.FunctionFlow."""

    def __init__(self, code: Code, entry: int, trusts_spills: bool, deadline: float) -> None:
        self._code, self._trusts_spills = code, trusts_spills
        super().__init__(entry, entry_state(), deadline)

    def state_at(self, pc: int, exact: bool) -> tuple[State, Value | None]:
        """Return the state before the instruction at `pc`, or the call that returns there, and the
        call's target."""
        stop = pc if exact else self._call_before[pc]
        address = self._run_start[stop]
        machine = Machine(dict(self._states[address]), self._trusts_spills)
        while (instruction := self._code.at(address)) and address != stop:
            if not instruction.is_jump:
                machine.step(instruction)
            address = instruction.end
        return machine.state, None if exact or not instruction else machine.target_of(instruction)

    def _run(self, start: int) -> None:
        """Follow one straight run. `bound` is the last index that a jump table can be given."""
        machine = Machine(dict(self._states[start]), self._trusts_spills)
        address, bound, compared = start, self._bounds.get(start), None
        while instruction := self._code.at(address):
            self._steps += 1
            self._run_start[address] = start
            name, end = instruction.mnemonic, instruction.end
            if instruction.is_jump:
                if name == "b.ls" and compared is not None and instruction.destination:
                    self._bounds[instruction.destination] = compared
                self._jump(instruction, machine, bound)
                bound = compared if name == "b.hi" else None
            elif instruction.falls_through:
                machine.step(instruction)
            if not instruction.falls_through:
                return
            if name in ("cmp", "ccmp", "subs"):
                limit = instruction.operands[-1]
                compared = limit if name == "cmp" and isinstance(limit, int) else None
            elif instruction.is_call:
                self._call_before[end], bound = address, None
                if self._code.is_past_the_end(end):
                    return
            if end in self._states:
                self._merge(end, machine.state)
                return
            address = end
        raise AnalysisError("an instruction could not be decoded")

    def _jump(self, jump: Instruction, machine: Machine, bound: int | None) -> None:
        state, target = machine.state, machine.target_of(jump)
        frameless = state.get("sp") == (ENTRY_SP, 0, 8)
        if target and isinstance(target.base, Table):
            for case in self._cases(target.base, target.offset, bound):
                self._merge(case, state)
        elif target and target.base is None:
            is_function = target.offset == self._code.space.function_at(target.offset)
            if frameless and is_function and target.offset != self._entry:
                self.exits[jump.address] = Exit(target, dict(state))
            else:
                self._merge(target.offset, state)
        elif target and frameless:
            self.exits[jump.address] = Exit(target, dict(state))
        else:
            raise AnalysisError("an indirect jump could not be followed")

    def _cases(self, table: Table, origin: int, bound: int | None) -> set[int]:
        if bound is None or not 0 <= bound < MAX_TABLE_ENTRIES:
            raise AnalysisError("the end of a jump table was not found")
        size = table.entry_size
        data = self._code.space.read(table.address, size * (bound + 1))
        entries = (data[at : at + size] for at in range(0, len(data), size))
        distances = (int.from_bytes(entry, "little", signed=table.is_signed) for entry in entries)
        return {origin + (distance << table.shift) for distance in distances}
