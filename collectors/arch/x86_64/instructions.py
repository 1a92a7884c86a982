"""x86-64 instructions, decoded just far enough to follow values through them."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import capstone
from capstone import x86_const

from ...words import to_signed
from ..control_flow import Listing


class Register(NamedTuple):
    name: str  # of the whole register
    size: int


class Memory(NamedTuple):
    base: str | None  # a register, "rip" or a segment
    scaled: str | None  # the index register
    scale: int
    displacement: int
    size: int


Operand = Register | Memory | int | None  # None for a vector register and the like


def _whole_registers() -> dict[str, str]:
    """Map each part of a general register to the whole, such as eax, ax, al and ah to rax."""
    parts = {f"r{x}x": (f"e{x}x", f"{x}x", f"{x}l", f"{x}h") for x in "abcd"}
    parts |= {f"r{stem}": (f"e{stem}", stem, f"{stem}l", "") for stem in ("si", "di", "bp", "sp")}
    parts |= {f"r{n}": (f"r{n}d", f"r{n}w", f"r{n}b", "") for n in range(8, 16)}
    return {name: whole for whole, names in parts.items() for name in (whole, *names) if name}


_WHOLE_REGISTERS = _whole_registers()
# Operands cost twenty times as much as finding an instruction, so they are decoded on demand.
_finder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_detailed = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
_detailed.detail = True


class Instruction(NamedTuple):
    mnemonic: str  # without prefixes such as `lock`
    address: int
    end: int
    code: bytes

    @property
    def is_jump(self) -> bool:
        return self.mnemonic.startswith("j")

    @property
    def is_call(self) -> bool:
        return self.mnemonic == "call"

    @property
    def is_padding(self) -> bool:
        return self.mnemonic in ("nop", "int3")

    @property
    def falls_through(self) -> bool:
        return self.mnemonic not in ("jmp", "ret", "ud2", "hlt", "int3")

    @property
    def destination(self) -> int | None:
        target = self.operands[0] if self.is_jump else None
        return target if isinstance(target, int) else None

    @property
    def operands(self) -> tuple[Operand, ...]:
        operands = _operands(self.code)
        if (self.is_jump or self.mnemonic == "call") and isinstance(operands[0], int):
            return (self.address + to_signed(operands[0]),)
        return operands


class Code(Listing[Instruction]):
    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        return instructions_in(code, address)


def instructions_in(code: bytes, address: int) -> Iterator[Instruction]:
    """Decode as many instructions as `code`, which lies at `address`, begins with."""
    for start, size, mnemonic, _ in _finder.disasm_lite(code, address):
        own = code[start - address : start - address + size]
        yield Instruction(mnemonic.split()[-1], start, start + size, own)


def decode_fully(code: bytes) -> Any:
    """Return capstone's record of one instruction, as if it lay at address 0."""
    return next(_detailed.disasm(code, 0))


def address_taken_by(instruction: Instruction) -> int | None:
    """Return the address that a `lea` computes relative to the program counter."""
    source = instruction.operands[-1] if instruction.mnemonic == "lea" else None
    if isinstance(source, Memory) and source.base == "rip":
        return instruction.end + source.displacement
    return None


@cache
def _operands(code: bytes) -> tuple[Operand, ...]:
    """Return an instruction's operands as if at address 0, so that its repeats share one
    decoding."""
    return tuple(map(_operand, decode_fully(code).operands))


def _operand(operand: Any) -> Operand:
    if operand.type == x86_const.X86_OP_IMM:
        return int(operand.imm)
    if operand.type == x86_const.X86_OP_REG:
        name = register_name(operand.reg)
        return Register(name, operand.size) if name in _WHOLE_REGISTERS else None
    memory = operand.mem
    numbers = (memory.base, memory.index, memory.segment)
    base, index, segment = (register_name(number) if number else None for number in numbers)
    if segment in ("fs", "gs"):
        base, index = segment, index or base
    return Memory(base, index, memory.scale, memory.disp, operand.size)


@cache
def register_name(register: int) -> str:
    """Return the name of capstone's register number, or of the general register that holds it."""
    name: str = _detailed.reg_name(register)
    return _WHOLE_REGISTERS.get(name, name)
