"""Finding and decoding the AVX instructions that unicorn must not run.

It rejects those with wide registers. Worse, it runs the others as the SSE instruction of the same
opcode, which ignores one of the sources.
"""

import re
from functools import cache
from typing import Any, NamedTuple

from capstone import x86_const

from .instructions import Register, decode_fully, instructions_in, register_name
from .vector_operations import OPERATIONS, Operation

MAX_INSTRUCTION_BYTES = 15

# Code that computes in vector registers also moves values into them, or clears them.
_AVX_MOVES = re.compile(
    rb"\xc5[\xf8-\xff][\x10\x11\x28\x29\x57\x6e\x6f\x77\x7e\x7f\x92\x93\xd6\xef]"
    rb"|\xc4[\xc1\xe1][\x79\xf9][\x6e\x7e]"
)
_AVX_PREFIX = re.compile(rb"[\x2e\x3e\x64\x65\x67]*[\x62\xc4\xc5]")
# These have the same prefix, but write no vector register, and unicorn has them.
_LEFT_TO_UNICORN = re.compile(
    r"andn|bextr|bls(i|msk|r)|bzhi|mulx|pdep|pext|(ror|sar|shl|shr)x"
    r"|vu?comis[sd]|vcvtt?s[sd]2si|vp?movmsk(b|ps|pd)|vptest|v(ld|st)mxcsr"
)
_VECTOR_KINDS = ("xmm", "ymm", "zmm")


class Vector(NamedTuple):
    number: int
    size: int


class Mask(NamedTuple):
    number: int
    size: int = 8


class Address(NamedTuple):
    terms: tuple[tuple[str, int], ...]  # registers, each with its factor
    displacement: int
    size: int


Operand = Vector | Mask | Register | Address | int


class VectorInstruction(NamedTuple):
    mnemonic: str
    length: int
    operation: Operation | None  # None for one that is not implemented
    operands: tuple[Operand, ...] = ()


def has_avx(code: bytes) -> bool:
    """A quick look at a long stretch of code. It can err towards yes."""
    return bool(_AVX_MOVES.search(code))


@cache
def vector_instructions(code: bytes, size: int) -> dict[int, VectorInstruction]:
    """By offset, those that begin in the first `size` bytes."""
    return {
        found.address: _decoded(found.code)
        for found in instructions_in(code, 0)
        if found.address < size
        and _AVX_PREFIX.match(found.code)
        and not _LEFT_TO_UNICORN.fullmatch(found.mnemonic)
    }


@cache
def _decoded(code: bytes) -> VectorInstruction:
    decoded = decode_fully(code)
    operation = OPERATIONS.get(decoded.mnemonic)
    # Braces hold a mask, a broadcast or a rounding mode.
    if not operation or "{" in decoded.op_str:
        return VectorInstruction(decoded.mnemonic, len(code), None)
    operands = tuple(map(_operand, decoded.operands))
    if isinstance(operands[0], Mask) and not decoded.mnemonic.startswith("k"):
        operation = None  # a comparison, which gives one bit for each element
    return VectorInstruction(decoded.mnemonic, len(code), operation, operands)


def _operand(operand: Any) -> Operand:
    if operand.type == x86_const.X86_OP_IMM:
        return int(operand.imm) & 0xFF
    if operand.type == x86_const.X86_OP_MEM:
        memory = operand.mem
        factors = ((memory.segment, 1), (memory.base, 1), (memory.index, memory.scale))
        terms = tuple((register_name(number), factor) for number, factor in factors if number)
        return Address(terms, memory.disp, operand.size)
    name = register_name(operand.reg)
    if name.startswith(_VECTOR_KINDS):
        return Vector(int(name[3:]), operand.size)
    if name.startswith("k"):
        return Mask(int(name[1:]))
    return Register(name, operand.size)
