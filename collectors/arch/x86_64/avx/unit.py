"""Runs AVX instructions in unicorn's place, for libraries that were compiled for their own CPU.

In the copy, each one's first byte is replaced by an invalid opcode just before it first runs.
"""

from typing import Any

import unicorn

from hangscope.model.verbose import log

from ....words import WORD_BYTES, from_bytes, to_bytes, to_unsigned
from ...record import EmulatedProcess
from ..instructions import Register
from ..unicorn_registers import register
from .decoding import (
    MAX_INSTRUCTION_BYTES,
    Address,
    Destination,
    Flags,
    Gather,
    Mask,
    Masking,
    Operand,
    Vector,
    VectorInstruction,
    has_avx,
    vector_instructions,
)
from .elements import LANE_BYTES, WIDEST_BYTES, chosen, sign_bits, signed_in, split

_INVALID_OPCODE = b"\x06"
_SSE_REGISTERS, _VECTOR_REGISTERS, _MASK_REGISTERS = 16, 32, 8
_ARITHMETIC_FLAGS = 0x8D5
_SEGMENT_BASES = {"fs": "fs_base", "gs": "gs_base"}


class VectorUnit:
    """The AVX registers and instructions that unicorn lacks.

    The low 16 bytes of the first 16 registers stay in unicorn, where SSE code also uses them."""

    def __init__(self, cpu: Any, process: EmulatedProcess) -> None:
        self._cpu, self._process = cpu, process
        self._replaced: dict[int, VectorInstruction] = {}
        self._vectors = [bytes(WIDEST_BYTES)] * _VECTOR_REGISTERS
        self._masks = [bytes(WORD_BYTES)] * _MASK_REGISTERS
        self._next_instruction = 0

    def inspect_code(self, start: int, code: bytes) -> None:
        """Inspect a stretch of code that was just copied. One with no AVX costs nothing later."""
        if has_avx(code):
            hook, last = unicorn.UC_HOOK_EDGE_GENERATED, start + len(code) - 1
            self._cpu.hook_add(hook, self._replace_in_block, begin=start, end=last)

    def run(self) -> bool:
        """Run the replaced instructions at the program counter, and return whether there were
        any."""
        pc = start = int(self._cpu.reg_read(register("rip")))
        while (instruction := self._replaced.get(pc)) and self._ran(instruction, pc):
            pc += instruction.length
        if pc != start:
            self._cpu.reg_write(register("rip"), pc)
        return pc != start

    def _replace_in_block(self, cpu: Any, block: Any, *_: object) -> None:
        """Replace the AVX instructions in a block that unicorn is about to run for the first
        time."""
        start, size, read = block.pc, block.size, self._process.read
        # A block that ends at a rejected instruction has only that one's first bytes.
        code = read(start, size + MAX_INSTRUCTION_BYTES) or read(start, size)
        found = vector_instructions(code, size)
        for offset, instruction in found.items():
            self._replaced[start + offset] = instruction
            cpu.mem_write(start + offset, _INVALID_OPCODE)
        if found:
            cpu.ctl_remove_cache(start, start + size)
            cpu.reg_write(register("rip"), start)  # which leaves the old translation

    def _ran(self, instruction: VectorInstruction, pc: int) -> bool:
        if instruction.mnemonic == "vzeroupper":
            self._vectors[:_SSE_REGISTERS] = [bytes(WIDEST_BYTES)] * _SSE_REGISTERS
            return True
        if not instruction.operation:
            log.debug("the emulator lacks this form of %s", instruction.mnemonic)
            return False
        self._next_instruction = pc + instruction.length
        try:
            result = instruction.operation(*map(self._read, instruction.sources))
        except ArithmeticError:  # where the CPU would give an infinity, or its mark for too large
            return False
        if instruction.masking:
            self._write_masked(instruction.destination, result, instruction.masking)
        else:
            self._write(instruction.destination, result)
        return True

    def _read(self, operand: Operand) -> bytes | int:
        match operand:
            case Vector():
                return self._vector(operand)
            case Mask(number):
                return self._masks[number]
            case Register(name, size):
                return to_bytes(self._cpu.reg_read(register(name)), size)
            case Address():
                loaded = self._process.load_operand(self._address(operand), operand.size)
                return loaded * operand.repeats
            case Gather():
                return self._gather(operand)
        return operand

    def _gather(self, gather: Gather) -> bytes:
        base, size, mask = self._address(gather.base), gather.base.size, gather.mask
        if isinstance(mask, Mask):
            bits = from_bytes(self._masks[mask.number])
        else:
            bits = sign_bits(self._vector(mask), size)
        indexes = signed_in(self._vector(gather.indexes), gather.index_size)
        elements = split(self._vector(gather.others), size)[: len(indexes)]
        for at in range(len(elements)):
            if bits >> at & 1:
                address = to_unsigned(base + indexes[at] * gather.scale)
                elements[at] = self._process.load_operand(address, size)
        self._write(mask, b"")
        return b"".join(elements)

    def _vector(self, vector: Vector) -> bytes:
        value = self._vectors[vector.number][: vector.size]
        if vector.number >= _SSE_REGISTERS:
            return value
        low = self._cpu.reg_read(register(f"xmm{vector.number}"))
        return to_bytes(low, LANE_BYTES) + value[LANE_BYTES:]

    def _write(self, operand: Destination, result: bytes) -> None:
        match operand:
            case Vector(number, size):
                self._vectors[number] = whole = result[:size].ljust(WIDEST_BYTES, b"\0")
                if number < _SSE_REGISTERS:
                    self._cpu.reg_write(register(f"xmm{number}"), from_bytes(whole[:LANE_BYTES]))
            case Mask(number, size):
                self._masks[number] = result.ljust(size, b"\0")
            case Register(name):
                self._cpu.reg_write(register(name), from_bytes(result))
            case Address():
                self._process.store_operand(self._address(operand), result[: operand.size])
            case Flags():
                others = self._cpu.reg_read(register("eflags")) & ~_ARITHMETIC_FLAGS
                self._cpu.reg_write(register("eflags"), others | from_bytes(result))

    def _write_masked(self, operand: Destination, result: bytes, masking: Masking) -> None:
        bits, size = from_bytes(self._masks[masking.mask.number]), masking.element_size
        match operand:
            case Vector():
                rest = bytes(operand.size) if masking.clears_the_rest else self._vector(operand)
                self._write(operand, chosen(size, rest, result, bits))
            case Mask():
                self._write(operand, to_bytes(from_bytes(result) & bits))
            case Address():
                for index, element in enumerate(split(result, size)):
                    if bits >> index & 1:
                        self._process.store_operand(self._address(operand) + index * size, element)

    def _address(self, operand: Address) -> int:
        total = operand.displacement
        for name, factor in operand.terms:
            if name == "rip":
                total += self._next_instruction
            else:
                total += factor * self._cpu.reg_read(register(_SEGMENT_BASES.get(name, name)))
        return to_unsigned(total)
