"""Which instructions of a function can come before which, on any CPU."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from .analysis import Callees, CodeMemory

WINDOW_BYTES = 256


class Step(Protocol):
    """An instruction, as far as it decides which one comes next."""

    @property
    def address(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def is_call(self) -> bool: ...
    @property
    def is_jump(self) -> bool: ...
    @property
    def is_padding(self) -> bool: ...
    @property
    def falls_through(self) -> bool: ...
    @property
    def destination(self) -> int | None:
        """The address to which a direct jump goes."""


Instruction = TypeVar("Instruction", bound=Step)


class Listing(Generic[Instruction]):
    """Decoded instructions. It uses common addresses, so one rank's result serves them all."""

    def __init__(self) -> None:
        self.space: CodeMemory
        self._decoded: dict[int, Instruction] = {}
        self._control_flows: dict[int, ControlFlow] = {}

    def at(self, address: int) -> Instruction | None:
        if address not in self._decoded:
            # The window cuts an instruction short only at its end, where decoding stops.
            found = self.decode(self.space.read(address, WINDOW_BYTES), address)
            self._decoded.update((instruction.address, instruction) for instruction in found)
        return self._decoded.get(address)

    def decode(self, code: bytes, address: int) -> Iterable[Instruction]:
        """Decode as many instructions as `code`, which lies at `address`, begins with."""
        raise NotImplementedError

    def sweep(self, inside: int) -> list[Instruction]:
        """Return the instructions of the function that holds an address, in order."""
        function = address = self.space.function_at(inside) or inside
        instructions = []
        while self.space.function_at(address) == function and (instruction := self.at(address)):
            instructions.append(instruction)
            address = instruction.end
        return instructions

    def is_past_the_end(self, address: int) -> bool:
        """Return whether an address lies beyond the end of the function.

        After a call that never returns come padding and the next function."""
        while (found := self.at(address)) and found.is_padding:
            address = found.end
        return not found or self.space.function_at(address) == address

    def calls_in_loops(self, pc: int, max_bytes: int) -> list[list[int]]:
        """Return the calls in each small loop around `pc`, as analysis.Decoder describes."""
        near = [found for found in self.sweep(pc - 1) if abs(found.address - pc) <= max_bytes]
        loops = []
        for jump in near:
            target = jump.destination
            if target is not None and jump.end - max_bytes <= target <= pc <= jump.end:
                loops.append(range(target + 1, jump.end + 1))
        returns = [found.end for found in near if found.is_call]
        return [[at for at in returns if at in loop] for loop in sorted(loops, key=len)]

    def ways_out_of(self, function: int) -> Callees | None:
        instructions = self.sweep(function)
        jumps = [found.destination for found in instructions if found.is_jump or found.destination]
        functions = [self.space.function_at(target) for target in jumps if target]
        if not instructions or not all(jumps) or not all(functions):
            return None
        calls = [found.end for found in instructions if found.is_call]
        return Callees(calls, set(filter(None, functions)) - {function})

    def previous_calls(self, return_address: int) -> set[int]:
        function = self.space.function_at(return_address - 1)
        if not function:
            return set()
        if function not in self._control_flows:
            self._control_flows[function] = ControlFlow(self.sweep(function))
        return self._control_flows[function].previous_calls(return_address)


class ControlFlow:
    def __init__(self, instructions: Sequence[Step]) -> None:
        self._by_end = {instruction.end: instruction for instruction in instructions}
        self._before: dict[int, list[Step]] = defaultdict(list)
        switches = []
        for instruction in instructions:
            if instruction.falls_through:
                self._before[instruction.end].append(instruction)
            if (target := instruction.destination) is not None:
                self._before[target].append(instruction)
            elif instruction.is_jump:
                switches.append(instruction)
        # What nothing is seen to reach is a case of a switch statement, unless it is padding.
        is_reached = True
        for instruction in instructions[1:]:
            before = self._before[instruction.address]
            only_padding = not is_reached and all(b.end == instruction.address for b in before)
            is_reached = bool(before) and not only_padding
            if not is_reached and not instruction.is_padding:
                before += switches
                is_reached = True

    def previous_calls(self, return_address: int) -> set[int]:
        calls, seen = set(), set()
        pending = [self._by_end[return_address]] if return_address in self._by_end else []
        while pending:
            for instruction in self._before[pending.pop().address]:
                if instruction.is_call:
                    calls.add(instruction.end)
                elif instruction.address not in seen:
                    seen.add(instruction.address)
                    pending.append(instruction)
        return calls
