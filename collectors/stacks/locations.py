"""Evaluating the DWARF expression that says where a variable is."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hangscope.model.syscalls import Read

from ..words import WORD_BYTES, WORD_MASK, from_bytes, to_bytes
from .libdw import Operation

# The numbers of the DWARF 5 standard.
ADDR, DEREF, CONSTU, PLUS_UCONST = 0x03, 0x06, 0x10, 0x23
REGX, FBREG, BREGX, DEREF_SIZE, CALL_FRAME_CFA = 0x90, 0x91, 0x92, 0x94, 0x9C
IMPLICIT_VALUE, STACK_VALUE = 0x9E, 0x9F
_CONSTANTS = range(0x08, 0x12)  # libdw has extended their signs
_LITERALS, _REGISTERS, _BASE_REGISTERS = range(0x30, 0x50), range(0x50, 0x70), range(0x70, 0x90)
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x27: operator.xor,
    0x29: operator.eq,
    0x2E: operator.ne,
}


class Unreadable(Exception):
    """The value needs a register that was not saved, memory that is gone, or a rare operation."""


def constant(value: int) -> tuple[Operation, ...]:
    return Operation(CONSTU, value), Operation(STACK_VALUE)


@dataclass
class FrameMemory:
    """All that an expression may use of one frame."""

    registers: dict[int, int]  # by DWARF's numbers, and only those that are known
    caller_sp: int | None  # the canonical frame address
    frame_base: Sequence[Operation]
    bias: int  # from an address in the file to one that `read` takes
    read: Read

    def fetch(self, location: Sequence[Operation], size: int) -> bytes:
        """Raises Unreadable."""
        if len(location) == 1 and location[0].code == IMPLICIT_VALUE:
            return _exactly(location[0].data, size)
        value, is_address = self._evaluate(location)
        return _exactly(self.read(value, size) if is_address else to_bytes(value)[:size], size)

    def _evaluate(self, location: Sequence[Operation]) -> tuple[int, bool]:
        """A number, and whether that is the variable's address and not its value."""
        if not location:
            raise Unreadable
        *steps, last = location
        if not steps and (last.code in _REGISTERS or last.code == REGX):
            number = last.first if last.code == REGX else last.code - _REGISTERS.start
            return self._register(number), False
        is_address = last.code != STACK_VALUE
        stack: list[int] = []
        try:
            for step in location if is_address else steps:
                stack.append(self._result_of(step, stack) & WORD_MASK)
            return stack[-1], is_address
        except IndexError:
            raise Unreadable from None

    def _result_of(self, step: Operation, stack: list[int]) -> int:
        code, operand = step.code, step.first
        if code == FBREG and all(its.code != FBREG for its in self.frame_base):
            return self._evaluate(self.frame_base)[0] + operand
        if code == CALL_FRAME_CFA and self.caller_sp:
            return self.caller_sp
        if code == ADDR:
            return operand + self.bias
        if code in _BASE_REGISTERS:
            return self._register(code - _BASE_REGISTERS.start) + operand
        if code == BREGX:
            return self._register(operand) + step.second
        if code in _LITERALS:
            return code - _LITERALS.start
        if code in _CONSTANTS:
            return operand
        if code == PLUS_UCONST:
            return stack.pop() + operand
        if code in (DEREF, DEREF_SIZE):
            size = min(operand, WORD_BYTES) if code == DEREF_SIZE else WORD_BYTES
            return from_bytes(_exactly(self.read(stack.pop(), size), size))
        if code in _ARITHMETIC:
            right, left = stack.pop(), stack.pop()
            return int(_ARITHMETIC[code](left, right))
        raise Unreadable

    def _register(self, number: int) -> int:
        if number not in self.registers:
            raise Unreadable
        return self.registers[number]


def _exactly(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise Unreadable
    return data
