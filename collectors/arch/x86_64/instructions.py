"""x86-64 instructions, decoded just far enough to follow values through them."""

import bisect
import re
import struct
from functools import cache
from typing import NamedTuple

import capstone

from ...target.address_space import AddressSpace

PT_LOAD, PT_GNU_EH_FRAME = 1, 0x6474E550
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the one encoding of .eh_frame_hdr that linkers write
_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
_MEMORY = re.compile(r"(?:(\w+) )?(?:ptr )?(?:(\w\w):)?\[(.*)\]")

REGISTERS: dict[str, tuple[str, int]] = {}
for _letter in "abcd":
    _names = {
        f"r{_letter}x": 8,
        f"e{_letter}x": 4,
        f"{_letter}x": 2,
        f"{_letter}l": 1,
        f"{_letter}h": 1,
    }
    REGISTERS |= {name: (f"r{_letter}x", size) for name, size in _names.items()}
for _stem in ("si", "di", "bp", "sp"):
    _names = {f"r{_stem}": 8, f"e{_stem}": 4, _stem: 2, f"{_stem}l": 1}
    REGISTERS |= {name: (f"r{_stem}", size) for name, size in _names.items()}
for _number in range(8, 16):
    _names = {"": 8, "d": 4, "w": 2, "b": 1}
    REGISTERS |= {f"r{_number}{end}": (f"r{_number}", size) for end, size in _names.items()}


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


class Instruction(NamedTuple):
    mnemonic: str
    operands: tuple[Operand, ...]
    end: int


class Code:
    """Decodes at common addresses, so what is decoded in one rank serves them all."""

    def __init__(self) -> None:
        self.space: AddressSpace
        self._decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._decoded: dict[int, Instruction] = {}
        self._starts: dict[int, list[int]] = {}

    def at(self, address: int) -> Instruction | None:
        if address not in self._decoded:
            # The window is cut short of a whole instruction only at its end, where decoding stops.
            for at, size, mnemonic, text in self._decoder.disasm_lite(
                self.space.read(address, 256), address
            ):
                self._decoded[at] = Instruction(
                    mnemonic.rpartition(" ")[2], _operands(text), at + size
                )
        return self._decoded.get(address)

    def function_at(self, address: int) -> int | None:
        """Its start, from the unwind table, which even a stripped file has."""
        image = self.space.image_at(address)
        if not image:
            return None
        if image.common not in self._starts:
            self._starts[image.common] = self._function_starts(image.common)
        starts = self._starts[image.common]
        index = bisect.bisect(starts, address)
        return starts[index - 1] if index else None

    def sweep(self, inside: int) -> tuple[set[int], set[int]]:
        """Where each instruction of a function starts, and the addresses that it takes."""
        function = address = self.function_at(inside) or inside
        starts, taken = set(), set()
        while self.function_at(address) == function and (instruction := self.at(address)):
            starts.add(address)
            address = instruction.end
            source = instruction.operands[-1] if instruction.mnemonic == "lea" else None
            if isinstance(source, Memory) and source.base == "rip":
                taken.add(address + source.displacement)
        return starts, taken

    def _function_starts(self, base: int) -> list[int]:
        table, count = self.space.word(base + 32) or 0, self.space.word(base + 56, 2) or 0
        headers = self.space.read(base + table, 56 * count)
        segments = list(struct.iter_unpack("<I12xQ32x", headers[: len(headers) // 56 * 56]))
        first = min((address for kind, address in segments if kind == PT_LOAD), default=0) & ~0xFFF
        for kind, address in segments:
            header = base + address - first
            if kind == PT_GNU_EH_FRAME and self.space.read(header, 4) == _SORTED_TABLE:
                entries = self.space.read(header + 12, 8 * (self.space.word(header + 8, 4) or 0))
                offsets = memoryview(entries[: len(entries) & ~7]).cast("i")[::2]
                return [header + offset for offset in offsets]
        return []


@cache
def _operands(text: str) -> tuple[Operand, ...]:
    return tuple(map(_operand, text.split(", "))) if text else ()


@cache
def _operand(text: str) -> Operand:
    if text in REGISTERS:
        return Register(*REGISTERS[text])
    if text[0] in "-0123456789":
        return int(text.partition(":")[0], 0)
    match = _MEMORY.match(text)
    if not match:
        return None
    width, segment, terms = match.groups()
    base, index, scale, displacement = None, None, 1, 0
    for term in terms.replace(" - ", " + -").split(" + "):
        name, times, factor = term.partition("*")
        if name[0] in "-0123456789":
            displacement = int(name, 0)
        elif times or base:
            index, scale = REGISTERS.get(name, (name,))[0], int(factor or 1)
        else:
            base = REGISTERS.get(name, (name,))[0]
    if segment in ("fs", "gs"):
        base, index = segment, index or base
    return Memory(base, index, scale, displacement, _SIZES.get(width, 64))
