"""What one instruction does to the values that registers and memory are known to hold."""

from typing import NamedTuple

from ..analysis import ENTRY_SP, MAX_ARGUMENTS, Argument, Loaded, Place, State, Value
from ..dataflow import forget_at_call, overwrite
from .convention import ARGUMENT_REGISTERS
from .instructions import Instruction, Memory, Operand, Register

_CLOBBERED_BY_CALL = (*ARGUMENT_REGISTERS, "rax", "r10", "r11")
_NO_WRITE = {"cmp", "test", "bt", "nop", "endbr64", "clflush", "ucomisd", "ucomiss", "comisd"}
_IMPLICIT_WRITES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("mul", "div", "idiv", "rdtsc", "xgetbv", "rdpkru"), ("rax", "rdx")),
    **dict.fromkeys(("cdq", "cqo", "cwd"), ("rdx",)),
    **dict.fromkeys(("cwde", "cbw", "cmpxchg", "lahf", "xbegin"), ("rax",)),
    **dict.fromkeys(("cpuid", "rdtscp", "cmpxchg8b", "cmpxchg16b"), ("rax", "rbx", "rcx", "rdx")),
    **dict.fromkeys(("pcmpistri", "pcmpestri", "vpcmpistri", "vpcmpestri", "loop"), ("rcx",)),
    **{
        f"{name}{size}": ("rax", "rcx", "rsi", "rdi")
        for name in ("movs", "stos", "lods", "scas", "cmps")
        for size in "bwdq"
    },
    "syscall": ("rax", "rcx", "r11"),
}
_WRITES_BOTH = ("xchg", "xadd", "mulx")


class Table(NamedTuple):
    """An entry of a switch statement's jump table, which is added to an origin or taken from it."""

    read_at: int  # two reads of one table may give different entries
    address: int
    entry_size: int
    sign: int = 1


def entry_state() -> State:
    """Return what holds at a function's first instruction."""
    state: State = {"rsp": Value(ENTRY_SP, 0, 8)}
    for position, place in enumerate(_argument_places(state, is_call=False)):
        state[place] = Value(Argument(position), 0, 8)
    return state


def passed_arguments(state: State, is_call: bool) -> dict[int, Value]:
    """Return the arguments, by position, of the function that is called or jumped to."""
    places = _argument_places(state, is_call)
    return {position: state[place] for position, place in enumerate(places) if place in state}


def _argument_places(state: State, is_call: bool) -> list[Place]:
    places: list[Place] = list(ARGUMENT_REGISTERS)
    if sp := state.get("rsp"):
        first = sp.offset + (0 if is_call else 8)  # a jump finds the return address pushed
        places += [(sp.base, first + 8 * slot) for slot in range(MAX_ARGUMENTS - len(places))]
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
        name, self._end = instruction.mnemonic, instruction.end
        if name in _NO_WRITE or name.startswith("prefetch"):
            return
        operands = () if name == "call" else instruction.operands
        state = self.state
        if name in ("mov", "movabs", "movsxd"):
            self._write(operands[0], self.value_of(operands[1], instruction))
        elif name == "movzx":
            self._write(operands[0], self._table_entry(operands[1]))
        elif name == "cdqe":
            if "rax" in state:
                state["rax"] = _narrowed(state["rax"], 4)
        elif name == "lea" and isinstance(operands[1], Memory):
            self._write(operands[0], self._address(operands[1]))
        elif name == "push":
            pushed = self.value_of(operands[0], instruction)
            self._add("rsp", -8)
            self._write(Memory("rsp", None, 1, 0, 8), pushed)
        elif name in ("pop", "leave"):
            if name == "leave":
                state["rsp"] = self._register("rbp")
            popped = self.value_of(Memory("rsp", None, 1, 0, 8), instruction)
            self._add("rsp", 8)
            self._write(operands[0] if operands else Register("rbp", 8), popped)
        elif name == "call":
            self._call()
        else:
            self._compute(name, operands)

    def value_of(self, operand: Operand, instruction: Instruction) -> Value | None:
        """Return what an operand of the instruction holds, or None where that cannot be
        followed."""
        self._end = instruction.end
        if isinstance(operand, Register):
            return (
                _narrowed(self._register(operand.name), operand.size) if operand.size >= 4 else None
            )
        if isinstance(operand, int):
            return Value(None, operand, 8)
        if operand is None or operand.scaled or operand.size not in (4, 8):
            return self._table_entry(operand)
        address = self._address(operand)
        if not address:
            return None
        loaded = Value(Loaded(self._end, address), 0, operand.size)
        return _narrowed(self.state.setdefault(address[:2], loaded), operand.size)

    def _table_entry(self, operand: Operand) -> Value | None:
        if isinstance(operand, Memory) and operand.scaled and operand.scale == operand.size:
            start = self._address(operand._replace(scaled=None))
            if start and start.base is None:
                return Value(Table(self._end, start.offset, operand.size), 0, 8)
        return None

    def _register(self, name: str) -> Value:
        """Return a register's value.

        An unknown one gets a name, so that its copies compare equal."""
        value = self.state.get(name)
        if not value:
            value = self.state[name] = Value((self._end, name), 0, 8)
        return value

    def _address(self, memory: Memory) -> Value | None:
        if memory.scaled or memory.base in ("fs", "gs"):
            return None
        if memory.base in (None, "rip"):
            return Value(None, memory.displacement + (self._end if memory.base else 0), 8)
        base, offset, width = self._register(memory.base or "")
        return Value(base, offset + memory.displacement, width)

    def _add(self, name: str, amount: int) -> None:
        base, offset, width = self._register(name)
        self.state[name] = Value(base, offset + amount, width)

    def _compute(self, name: str, operands: tuple[Operand, ...]) -> None:
        target, source = (*operands, None, None)[:2]
        result = None
        if isinstance(target, Register) and target.size >= 4:
            known = self.state.get(target.name)
            if name in ("add", "sub") and isinstance(source, int) and known:
                result = known._replace(
                    offset=known.offset + (source if name == "add" else -source)
                )
            elif name in ("xor", "sub") and source == target:
                result = Value(None, 0, 8)
            elif name in ("add", "sub") and isinstance(source, Register):
                result = _jump_target(
                    known, self.state.get(source.name), 1 if name == "add" else -1
                )
        is_scalar_sse = name in ("movsd", "cmpsd") and None in operands
        for register in () if is_scalar_sse else _IMPLICIT_WRITES.get(name, ()):
            self.state.pop(register, None)
        if name == "imul" and len(operands) == 1:
            self._compute("mul", operands)
        elif name not in ("mul", "div", "idiv"):
            self._write(target, result)
        if name in _WRITES_BOTH:
            self._write(source, None)

    def _write(self, operand: Operand, value: Value | None) -> None:
        state = self.state
        if isinstance(operand, Register):
            if value and operand.size >= 4:
                state[operand.name] = _narrowed(value, operand.size)
            else:
                state.pop(operand.name, None)
        elif isinstance(operand, Memory):
            address = self._address(operand)
            may_alias = not self._trusts_spills and operand.base != "rsp"
            overwrite(state, address, operand.size, may_alias)
            if address and value and operand.size in (4, 8):
                state[address[:2]] = value._replace(width=min(value.width, operand.size))

    def _call(self) -> None:
        stack = self._register("rsp").base
        forget_at_call(
            self.state, ARGUMENT_REGISTERS, _CLOBBERED_BY_CALL, stack, self._trusts_spills
        )


def _jump_target(left: Value | None, right: Value | None, sign: int) -> Value | None:
    if left and right and left.base is None and isinstance(right.base, Table):
        return Value(right.base._replace(sign=sign), left.offset, 8)
    if left and right and right.base is None and isinstance(left.base, Table) and sign == 1:
        return Value(left.base, right.offset, 8)
    return None


def _narrowed(value: Value, size: int) -> Value:
    if value.width <= size or isinstance(value.base, Table):
        return value
    if value.base is None:  # writing the low half of a register clears the high half
        return Value(None, value.offset & 0xFFFFFFFF, 8)
    return value._replace(width=size)
