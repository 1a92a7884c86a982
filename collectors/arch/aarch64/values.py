"""What one instruction does to the values that registers and memory are known to hold."""

import re
from typing import NamedTuple

from ...words import to_signed
from ..analysis import ENTRY_SP, MAX_ARGUMENTS, Argument, Loaded, Place, State, Value
from ..dataflow import forget_at_call, overwrite
from .convention import ARGUMENT_REGISTERS, CALLEE_SAVED, GENERAL_REGISTERS
from .instructions import ZERO, Instruction, Memory, Modifier, Operand, Register, Vector

MAX_STORE_BYTES = 1024  # four of the longest vectors
_CLOBBERED_BY_CALL = frozenset(GENERAL_REGISTERS) - frozenset(CALLEE_SAVED)
_NO_WRITE = {"cmp", "cmn", "tst", "ccmp", "ccmn", "prfm", "prfum", "msr"}
_IMPLICIT_WRITES = {"svc": "x0", "autia1716": "x17", "autib1716": "x17"}
# Plain loads and stores, of one register or a pair, with their signedness and width.
_TRANSFER = re.compile(r"(?P<verb>ld|st)(?:u?r|n?p|ar|apr|lr)(?P<signed>s?)(?P<width>[bhw]?)")
_ONLY_READS = re.compile(r"ld(a?x[rp][bh]?|[1-4]\w*)")
_WIDTHS = {"b": 1, "h": 2, "w": 4}


class Table(NamedTuple):
    """An entry of a switch statement's jump table, which is shifted and added to an origin."""

    read_at: int  # two reads of one table may give different entries
    address: int
    entry_size: int
    is_signed: bool
    shift: int = 0


def entry_state() -> State:
    """Return what holds at a function's first instruction."""
    state: State = {"sp": Value(ENTRY_SP, 0, 8)}
    for position, place in enumerate(_argument_places(state)):
        state[place] = Value(Argument(position), 0, 8)
    return state


def passed_arguments(state: State) -> dict[int, Value]:
    """Return the arguments, by position, of the function that is called or jumped to."""
    places = _argument_places(state)
    return {position: state[place] for position, place in enumerate(places) if place in state}


def _argument_places(state: State) -> list[Place]:
    places: list[Place] = list(ARGUMENT_REGISTERS)
    if sp := state.get("sp"):
        places += [(sp.base, sp.offset + 8 * slot) for slot in range(MAX_ARGUMENTS - len(places))]
    return places


class Machine:
    """Applies instructions to a state of symbolic values.

    `trusts_spills` holds inside the MPI library, where an argument that was put in memory stays
    there. A program's own variables can change under any call or store."""

    def __init__(self, state: State, trusts_spills: bool) -> None:
        self.state, self._trusts_spills = state, trusts_spills
        self._end = 0

    def step(self, instruction: Instruction) -> None:
        """Apply an instruction that is not a jump to the state."""
        name, operands, self._end = instruction.mnemonic, instruction.operands, instruction.end
        memory = next((operand for operand in operands if isinstance(operand, Memory)), None)
        if instruction.is_call:
            stack = self._register("sp").base
            forget_at_call(
                self.state, ARGUMENT_REGISTERS, _CLOBBERED_BY_CALL, stack, self._trusts_spills
            )
        elif name in _IMPLICIT_WRITES:
            self.state.pop(_IMPLICIT_WRITES[name], None)
        elif name in _NO_WRITE or not operands:
            return
        elif memory:
            self._access(name, operands, memory)
        else:
            self._write(operands[0], self._result(name, operands))

    def target_of(self, instruction: Instruction) -> Value | None:
        """Return where a call or a jump goes."""
        self._end = instruction.end
        destination = instruction.destination
        return self._value(instruction.operands[0] if destination is None else destination)

    def _value(self, operand: Operand) -> Value | None:
        if isinstance(operand, Register):
            return _narrowed(self._register(operand.name), operand.size)
        return Value(None, operand, 8) if isinstance(operand, int) else None

    def _register(self, name: str) -> Value:
        """Return a register's value.

        An unknown one gets a name, so that its copies compare equal."""
        if name == ZERO:
            return Value(None, 0, 8)
        return self.state.setdefault(name, Value((self._end, name), 0, 8))

    def _result(self, name: str, operands: tuple[Operand, ...]) -> Value | None:
        target, first, second, modifier = (*operands, None, None, None)[:4]
        if not isinstance(target, Register):
            return None
        if name in ("mov", "adr", "adrp"):
            return self._value(first)
        if name == "sxtw":
            return _sign_extended(self._value(first))
        if name == "movk" and isinstance(first, int):
            shift = second.shift if isinstance(second, Modifier) else 0
            known = self.state.get(target.name)
            if known and known.base is None and known.width == 8:
                return Value(None, known.offset & ~(0xFFFF << shift) | first << shift, 8)
        if name in ("add", "sub") and (left := self._value(first)):
            how = modifier if isinstance(modifier, Modifier) else Modifier("lsl", 0)
            return _sum(left, self._value(second), how, 1 if name == "add" else -1)
        return None

    def _access(self, name: str, operands: tuple[Operand, ...], memory: Memory) -> None:
        at = operands.index(memory)
        registers, increments = operands[:at], operands[at + 1 :]
        base = self._register(memory.base) if memory.base else None
        address = _moved(base, memory.displacement)
        plain = _TRANSFER.fullmatch(name)
        sizes = [found.size for found in registers if isinstance(found, Register | Vector)]
        if plain and len(sizes) == len(registers):
            size = _WIDTHS.get(plain["width"], sizes[0])
            for number, register in enumerate(registers):
                place = _moved(address, number * size)
                if plain["verb"] == "st":
                    self._store(memory, place, size, self._value(register))
                else:
                    self._write(register, self._load(base, place, size, bool(plain["signed"])))
        else:  # atomic, exclusive or of several vectors: any of its registers may be written
            if not _ONLY_READS.fullmatch(name):
                self._store(memory, address, max(sizes, default=0) * 2 or MAX_STORE_BYTES, None)
            for register in registers:
                self._write(register, None)
        if memory.writes_back:
            self._write(Register(memory.base, 8), address)
        elif increments:
            step = increments[0] if isinstance(increments[0], int) else None
            self._write(Register(memory.base, 8), _moved(base, step))

    def _load(
        self, base: Value | None, address: Value | None, size: int, is_signed: bool
    ) -> Value | None:
        if not address:
            if base and base.base is None and size < 8:
                return Value(Table(self._end, base.offset, size, is_signed), 0, 8)
            return None
        if size not in (4, 8):
            return None
        held = self.state.setdefault(address[:2], Value(Loaded(self._end, address), 0, size))
        return _sign_extended(held) if is_signed else _narrowed(held, size)

    def _store(self, memory: Memory, address: Value | None, size: int, value: Value | None) -> None:
        may_alias = not self._trusts_spills and (memory.base != "sp" or not address)
        overwrite(self.state, address, size, may_alias)
        if address and value and size in (4, 8):
            self.state[address[:2]] = value._replace(width=min(value.width, size))

    def _write(self, operand: Operand, value: Value | None) -> None:
        if not isinstance(operand, Register) or operand.name == ZERO:
            return
        if value:
            self.state[operand.name] = _narrowed(value, operand.size)
        else:
            self.state.pop(operand.name, None)


def _moved(value: Value | None, amount: int | None) -> Value | None:
    return value._replace(offset=value.offset + amount) if value and amount is not None else None


def _sum(left: Value, right: Value | None, how: Modifier, sign: int) -> Value | None:
    if right and right.base is None and right.width == 8 and how.kind == "lsl":
        return _moved(left, sign * (right.offset << how.shift))
    if right and isinstance(right.base, Table) and left.base is None and sign == 1:
        is_signed = right.base.is_signed or how.kind.startswith("sxt")
        return Value(right.base._replace(is_signed=is_signed, shift=how.shift), left.offset, 8)
    return None


def _sign_extended(value: Value | None) -> Value | None:
    if value and value.base is None:
        return Value(None, to_signed(value.offset, 4), 8)
    return value and _narrowed(value, 4)


def _narrowed(value: Value, size: int) -> Value:
    if value.width <= size or isinstance(value.base, Table):
        return value
    if value.base is None:  # writing the low half of a register clears the high half
        return Value(None, value.offset & 0xFFFFFFFF, 8)
    return value._replace(width=size)
