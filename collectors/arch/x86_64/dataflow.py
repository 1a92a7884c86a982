"""What holds at each instruction of a function, on every path that leads to it."""

from ..analysis import ENTRY_SP, AnalysisError, Exit, State, Value
from ..dataflow import Paths
from .instructions import Code, Instruction, Memory, address_taken_by
from .values import Machine, Table, entry_state

MAX_TABLE_ENTRIES = 2048
_ENDS = ("ret", "ud2", "hlt", "int3")
_CANARY = Memory("fs", None, 1, 0x28, 8)


class Flow(Paths):
    """The values at each instruction of an x86-64 function. See arch.analysis.FunctionFlow."""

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
        if exact or not instruction:
            return machine.state, None
        return machine.state, machine.value_of(instruction.operands[0], instruction)

    def _run(self, start: int) -> None:
        """Follow one straight run. `bound` is the last index that a jump table can be given."""
        machine = Machine(dict(self._states[start]), self._trusts_spills)
        address, checks_canary = start, False
        bound, compared = self._bounds.get(start), None
        while instruction := self._code.at(address):
            self._steps += 1
            self._run_start[address] = start
            name, end = instruction.mnemonic, instruction.end
            if name in _ENDS:
                return
            if name == "jmp":
                self._jump(address, instruction, machine, bound)
                return
            if instruction.is_jump:
                bound = compared if name in ("ja", "jbe") else None
                target = instruction.operands[0]
                if name == "jbe" and bound is not None and isinstance(target, int):
                    self._bounds[target], bound = bound, None
                # A failed stack check never returns, and would merge into whatever follows it.
                if not (checks_canary and name == "jne"):
                    self._jump(address, instruction, machine, bound)
                if checks_canary and name == "je":
                    return
                checks_canary = False
            else:
                last = instruction.operands[-1] if name in ("cmp", "sub", "xor") else None
                if name == "cmp":
                    compared = last if isinstance(last, int) else None
                elif name in ("call", "and", "shr"):
                    bound = None
                checks_canary |= last == _CANARY
                machine.step(instruction)
            if name == "call":
                self._call_before[end] = address
                if self._code.is_past_the_end(end):
                    return
            if end in self._states:
                self._merge(end, machine.state)
                return
            address = end
        raise AnalysisError("an instruction could not be decoded")

    def _jump(self, at: int, jump: Instruction, machine: Machine, bound: int | None) -> None:
        state = machine.state
        target = machine.value_of(jump.operands[0], jump)
        frameless = state.get("rsp") == (ENTRY_SP, 0, 8)
        if (
            target
            and isinstance(target.base, Table)
            and (cases := self._cases(at, target.base, target.offset, bound))
        ):
            for case in cases:
                self._merge(case, state)
        elif target and target.base is None:
            if (
                frameless
                and target.offset == self._code.space.function_at(target.offset) != self._entry
            ):
                self.exits[at] = Exit(target, dict(state))
            else:
                self._merge(target.offset, state)
        elif not frameless and not (
            isinstance(jump.operands[0], Memory) and jump.operands[0].base == "rip"
        ):
            raise AnalysisError("an indirect jump could not be followed")
        elif target:
            self.exits[at] = Exit(target, dict(state))

    def _cases(self, at: int, table: Table, origin: int, bound: int | None) -> set[int]:
        """Return the addresses to which a jump table leads.

        With no check of its index, a table ends where the next begins, or makes no sense."""
        space, size = self._code.space, table.entry_size
        function = self._code.sweep(at) if bound is None else []
        starts = {instruction.address for instruction in function}
        data = {address_taken_by(instruction) for instruction in function}
        entries = MAX_TABLE_ENTRIES if bound is None else min(bound + 1, MAX_TABLE_ENTRIES)
        cases = set()
        for index in range(entries):
            address = table.address + size * index
            entry = int.from_bytes(space.read(address, size), "little", signed=size == 4)
            case = space.common(space.real(origin) + table.sign * entry)
            if bound is None and (case not in starts or (index and address in data)):
                break
            cases.add(case)
        return cases
