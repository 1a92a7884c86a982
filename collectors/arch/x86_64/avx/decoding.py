"""Finding and decoding the AVX instructions that unicorn must not run.

It rejects those with wide registers. Worse, it runs the others as the SSE instruction of the same
opcode, which ignores one of the sources.
"""

import re
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, cast

from capstone import x86_const

from ..instructions import Register, decode_fully, instructions_in, register_name
from . import arithmetic, masks, moves, shuffles
from .elements import INTEGERS, Operation

MAX_INSTRUCTION_BYTES = 15
# By the kind of their destination.
OPERATIONS = dict(
    chain(
        moves.operations(),
        shuffles.operations(),
        arithmetic.integer_operations(),
        arithmetic.real_operations(),
    )
)
MASK_OPERATIONS = dict(masks.operations())
FLAG_OPERATIONS = dict(masks.flag_operations())

# Code that computes in vector registers also moves values into them, or clears them.
_AVX_MOVES = (  # two patterns that each begin with one byte are searched faster than their union
    re.compile(rb"\xc5[\xf8-\xff][\x10\x11\x28\x29\x57\x6e\x6f\x77\x7e\x7f\x92\x93\xd6\xef]"),
    re.compile(rb"\xc4[\xc1\xe1][\x79\xf9][\x6e\x7e]"),
)
_AVX_PREFIX = re.compile(rb"[\x2e\x3e\x64\x65\x67]*[\x62\xc4\xc5]")
# These have the same prefix, but write no vector register, and unicorn has them.
_LEFT_TO_UNICORN = re.compile(
    r"andn|bextr|bls(i|msk|r)|bzhi|mulx|pdep|pext|(ror|sar|shl|shr)x"
    r"|vu?comis[sd]|vcvtt?s[sd]2si|vp?movmsk(b|ps|pd)|v(ld|st)mxcsr"
)
_READS_DESTINATION = ("vpternlog", "vpermt2", "vpermi2")
# Those that may have a mask. The last part of the name gives the size of an element.
_MASKABLE = re.compile(
    r"vmovdq[au](?P<bits>\d+)"
    r"|vp(add|sub|andn?|x?or|broadcast|cmp\w+|erm[it]2|m(in|ax)[su]|mull)(?P<letter>[bwdq])"
)
_GATHER = re.compile("vpgather([dq])([dq])")
_VECTOR_SIZES = {"xmm": 16, "ymm": 32, "zmm": 64}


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
    repeats: int  # more than once for an element that is broadcast


class Gather(NamedTuple):
    """Loads an element for each index that the mask allows, and then clears the mask."""

    base: Address  # with the size of an element
    indexes: Vector
    index_size: int
    scale: int
    mask: Mask | Vector
    others: Vector  # whose elements stand where none is loaded


class Flags(NamedTuple):
    """The CPU's arithmetic flags."""


Operand = Vector | Mask | Register | Address | Gather | int
Destination = Operand | Flags


class Masking(NamedTuple):
    """Which elements of the result are kept."""

    mask: Mask
    element_size: int
    clears_the_rest: bool  # or else leaves them as they were


class VectorInstruction(NamedTuple):
    mnemonic: str
    length: int
    operation: Operation | None = None  # None for one that is not implemented
    destination: Destination = 0
    sources: tuple[Operand, ...] = ()
    masking: Masking | None = None


def has_avx(code: bytes) -> bool:
    """Return whether a stretch of code may hold AVX instructions. The check is quick and rough."""
    return any(pattern.search(code) for pattern in _AVX_MOVES)


@cache
def vector_instructions(code: bytes, size: int) -> dict[int, VectorInstruction]:
    """Return the vector instructions that begin in the first `size` bytes, by their offset."""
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
    # capstone tells of a broadcast only in its text.
    broadcast = re.search(r"\{1to(\d+)", decoded.op_str)
    repeats = int(broadcast[1]) if broadcast else 1
    name, operands = decoded.mnemonic, [_operand(operand, repeats) for operand in decoded.operands]
    unknown = VectorInstruction(name, len(code))
    if not operands or "sae}" in decoded.op_str:  # a rounding mode of its own
        return unknown
    if name in FLAG_OPERATIONS:
        return VectorInstruction(name, len(code), FLAG_OPERATIONS[name], Flags(), tuple(operands))
    destination, *sources = operands
    if sizes := _GATHER.fullmatch(name):
        gather = _gather(operands, INTEGERS[sizes[1]], INTEGERS[sizes[2]])
        return VectorInstruction(name, len(code), bytes, destination, (gather,))
    masking = None
    if "{k" in decoded.op_str:
        maskable, mask = _MASKABLE.fullmatch(name), sources.pop(0)
        if not maskable or not isinstance(mask, Mask):
            return unknown
        size = INTEGERS.get(maskable["letter"]) or int(maskable["bits"]) // 8
        masking = Masking(mask, size, "{z}" in decoded.op_str)
    if name.startswith(_READS_DESTINATION):
        sources.insert(0, destination)
    table = MASK_OPERATIONS if isinstance(destination, Mask) or name[0] == "k" else OPERATIONS
    return VectorInstruction(name, len(code), table.get(name), destination, tuple(sources), masking)


def _gather(operands: list[Operand], index_size: int, element_size: int) -> Gather:
    (address,) = (operand for operand in operands if isinstance(operand, Address))
    target, mask = (operand for operand in operands if isinstance(operand, Vector | Mask))
    *terms, (index, scale) = address.terms
    base = address._replace(terms=tuple(terms), size=element_size)
    return Gather(base, _vector(index), index_size, scale, mask, cast(Vector, target))


def _vector(name: str) -> Vector:
    return Vector(int(name[3:]), _VECTOR_SIZES[name[:3]])


def _operand(operand: Any, repeats: int) -> Operand:
    if operand.type == x86_const.X86_OP_IMM:
        return int(operand.imm) & 0xFF
    if operand.type == x86_const.X86_OP_MEM:
        memory = operand.mem
        factors = ((memory.segment, 1), (memory.base, 1), (memory.index, memory.scale))
        terms = tuple((register_name(number), factor) for number, factor in factors if number)
        return Address(terms, memory.disp, operand.size, repeats)
    name = register_name(operand.reg)
    if name[:3] in _VECTOR_SIZES:
        return _vector(name)
    if name.startswith("k"):
        return Mask(int(name[1:]))
    return Register(name, operand.size)
