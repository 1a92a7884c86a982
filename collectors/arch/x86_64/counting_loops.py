"""Loops that only count their rounds while they wait, as `while (!flag) spins++;` does."""

from collections.abc import Hashable, Sequence

from .instructions import Code, Instruction, Memory, Operand, Register

MAX_LOOP_BYTES = 96
_NO_EFFECT = ("nop", "pause", "jmp", "mfence", "lfence", "cdqe")


def only_counts(code: Code, pc: int) -> bool:
    """Return whether the instruction at `pc` is in a loop that nothing but another thread can end.

    Such a loop moves values and adds constants, and each round tests and stores to the same
    places as the one before.
    """
    loop = _loop_around(code, pc)
    machine = _Machine()
    _, second, third = (machine.run(loop) for _ in range(3))
    return second == third and third is not None and machine.has_tested


def _loop_around(code: Code, pc: int) -> list[Instruction]:
    for jump in _instructions(code, pc, pc + MAX_LOOP_BYTES):
        start = jump.destination
        if start is not None and jump.end - MAX_LOOP_BYTES <= start <= pc:
            return _instructions(code, start, jump.end)
    return []


def _instructions(code: Code, address: int, end: int) -> list[Instruction]:
    found = []
    while address < end and (instruction := code.at(address)):
        found.append(instruction)
        address = instruction.end
    return found


class _Machine:
    """Runs instructions on symbols: two values are equal only if they were made the same way."""

    def __init__(self) -> None:
        self.has_tested = False
        self._values: dict[Hashable, Hashable] = {}
        self._flags: Hashable = None

    def run(self, loop: Sequence[Instruction]) -> list[Hashable] | None:
        """Return what one round tests and where it writes, or None if it does more than count."""
        effects: list[Hashable] = []
        for instruction in loop:
            name = instruction.mnemonic
            if name in _NO_EFFECT:
                continue
            if instruction.is_jump:
                effects.append(self._flags)
                self.has_tested = True
            elif None in instruction.operands or not self._step(instruction, effects):
                return None
        return effects

    def _step(self, instruction: Instruction, effects: list[Hashable]) -> bool:
        name, operands = instruction.mnemonic, instruction.operands
        places = [self._place(operand, instruction.end) for operand in operands]
        values = [self._values.get(place, place) for place in places]
        adds_constant = name in ("add", "sub") and isinstance(operands[1], int)
        if name in ("cmp", "test"):
            self._flags = tuple(values)
            return True
        if name in ("mov", "movzx", "movsx", "movsxd"):
            results = [values[1]]
        elif name == "xchg":
            results = [values[1], values[0]]
        elif name == "lea":
            results = [(name, places[1])]
        elif name in ("inc", "dec") or adds_constant:
            self._flags = name, values[0]
            results = [self._flags]
        else:
            return False
        written = dict(zip(places, results, strict=False))
        self._values.update(written)
        effects += written
        return True

    def _place(self, operand: Operand, next_address: int) -> Hashable:
        if isinstance(operand, Register):
            return operand.name
        if not isinstance(operand, Memory):
            return operand
        if operand.base == "rip":
            return "memory", next_address + operand.displacement
        registers = (self._values.get(name, name) for name in (operand.base, operand.scaled))
        return "memory", *registers, operand.scale, operand.displacement
