"""Which instructions of a function can come before which."""

from collections import defaultdict

from .instructions import Instruction

_NO_FALL_THROUGH = ("jmp", "ret", "ud2", "hlt", "int3")


class ControlFlow:
    def __init__(self, instructions: list[Instruction]) -> None:
        self._by_end = {instruction.end: instruction for instruction in instructions}
        self._before: dict[int, list[Instruction]] = defaultdict(list)
        switches = []
        for instruction in instructions:
            if instruction.mnemonic not in _NO_FALL_THROUGH:
                self._before[instruction.end].append(instruction)
            if instruction.is_jump and isinstance(target := instruction.operands[0], int):
                self._before[target].append(instruction)
            elif instruction.is_jump:
                switches.append(instruction)
        # What nothing is seen to reach is a case of a switch statement, unless it is padding.
        is_reached = True
        for instruction in instructions[1:]:
            before = self._before[instruction.address]
            only_padding = not is_reached and all(b.end == instruction.address for b in before)
            is_reached = bool(before) and not only_padding
            if not is_reached and instruction.mnemonic != "nop":
                before += switches
                is_reached = True

    def previous_calls(self, return_address: int) -> set[int]:
        calls, seen = set(), set()
        pending = [self._by_end[return_address]] if return_address in self._by_end else []
        while pending:
            for instruction in self._before[pending.pop().address]:
                if instruction.mnemonic == "call":
                    calls.add(instruction.end)
                elif instruction.address not in seen:
                    seen.add(instruction.address)
                    pending.append(instruction)
        return calls
