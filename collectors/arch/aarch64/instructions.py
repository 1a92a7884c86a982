"""aarch64 instructions, decoded just far enough to follow values through them.

Operands are parsed from capstone's text, which says plainly what its details do not: how wide a
register is, and whether an address is written back."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import capstone

from ...words import to_signed
from ..control_flow import Listing
from .convention import INSTRUCTION_BYTES

ZERO = "xzr"
_OPERAND = re.compile(r"\[[^\]]*\]!?|\{[^}]*\}[^,]*|[^, ][^,]*")
_NUMBER = re.compile(r"#(-?(?:0x[0-9a-f]+|\d+))")
_GENERAL = re.compile(r"([xw])(\d+|zr)")
_ALIASES = {"fp": "x29", "lr": "x30", "ip0": "x16", "ip1": "x17"}
_MODIFIER = re.compile(r"(lsl|lsr|asr|ror|[su]xt[bhwx])(?: #(\d+))?")
_VECTOR = re.compile(r"([bhsdq])\d+")
_VECTOR_BYTES = {"b": 1, "h": 2, "s": 4, "d": 8, "q": 16}
_CALL = re.compile(r"bl|blr(a[ab]z?)?")
_ALWAYS_JUMPS = re.compile(r"b|br(a[ab]z?)?")
_MAY_JUMP = re.compile(r"bc?\.\w+|[ct]bn?z")
_ENDS = re.compile(r"ret(a[ab])?|brk|udf|hlt")

_disassembler = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


class Register(NamedTuple):
    name: str  # of the whole register
    size: int


class Vector(NamedTuple):
    size: int


class Modifier(NamedTuple):
    """A shift or an extension of the operand before it."""

    kind: str
    shift: int


class Memory(NamedTuple):
    base: str
    displacement: int | None  # None where an index decides it
    writes_back: bool = False  # before the access


Operand = Register | Vector | Modifier | Memory | int | None


class Instruction(NamedTuple):
    mnemonic: str
    address: int
    text: str  # of its operands

    @property
    def end(self) -> int:
        return self.address + INSTRUCTION_BYTES

    @property
    def operands(self) -> tuple[Operand, ...]:
        return _operands(self.text)

    @property
    def is_call(self) -> bool:
        return bool(_CALL.fullmatch(self.mnemonic))

    @property
    def is_jump(self) -> bool:
        return bool(_ALWAYS_JUMPS.fullmatch(self.mnemonic) or _MAY_JUMP.fullmatch(self.mnemonic))

    @property
    def is_padding(self) -> bool:
        return self.mnemonic in ("nop", "udf")

    @property
    def falls_through(self) -> bool:
        return not (_ALWAYS_JUMPS.fullmatch(self.mnemonic) or _ENDS.fullmatch(self.mnemonic))

    @property
    def destination(self) -> int | None:
        last = self.operands[-1] if self.is_jump else None
        return last if isinstance(last, int) else None


class Code(Listing[Instruction]):
    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        for start, _, mnemonic, text in _disassembler.disasm_lite(code, address):
            yield Instruction(mnemonic, start, text)


@cache
def _operands(text: str) -> tuple[Operand, ...]:
    return tuple(map(_operand, _OPERAND.findall(text)))


def _operand(text: str) -> Operand:
    text = _ALIASES.get(text, text)
    if text.startswith("["):
        base, *rest = _operands(text.strip("[]!"))
        offset = rest[0] if len(rest) == 1 else None if rest else 0
        displacement = offset if isinstance(offset, int) else None
        name = base.name if isinstance(base, Register) else ""
        return Memory(name, displacement, text.endswith("!"))
    if text in ("sp", "wsp"):
        return Register("sp", 8 if text == "sp" else 4)
    if general := _GENERAL.fullmatch(text):
        return Register(f"x{general[2]}", 8 if general[1] == "x" else 4)
    if number := _NUMBER.fullmatch(text):
        return to_signed(int(number[1], 0))
    if modifier := _MODIFIER.fullmatch(text):
        return Modifier(modifier[1], int(modifier[2] or 0))
    vector = _VECTOR.fullmatch(text)
    return Vector(_VECTOR_BYTES[vector[1]]) if vector else None
