"""Registers, and how functions and the kernel are called."""

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscalls import UNKNOWN, Read

from ...words import from_bytes
from ..analysis import CodeMemory
from ..record import CallTarget, Registers

GENERAL_REGISTERS = tuple(f"x{number}" for number in range(31))
ARGUMENT_REGISTERS = GENERAL_REGISTERS[:8]
SYSCALL_REGISTERS = GENERAL_REGISTERS[:6]
CALLEE_SAVED = GENERAL_REGISTERS[19:30]
SYSCALL_NUMBERS = {
    "write": 64,
    "futex": 98,
    "get_robust_list": 100,
    "getpid": 172,
    "brk": 214,
    "mmap": 222,
    "perf_event_open": 241,
}
INSTRUCTION_BYTES = 4
ROBUST_LIST_OFFSET = 0xE0  # in glibc's descriptor of a thread

_SVC, _BTI_C, _BR_X17 = 0xD4000001, 0xD503245F, 0xD61F0220
# Each is a mask, and the bits that the instruction has under it.
_BL = 0xFC000000, 0x94000000
_ADRP_X16 = 0x9F00001F, 0x90000010
_LDR_X17_FROM_X16 = 0xFFC003FF, 0xF9400211
_STUB_INSTRUCTIONS = 6  # at most
_PAGE_BITS = 12
_DESCRIPTOR_REACH, _CONTROL_BLOCK_BYTES, _MAX_TLS_ALIGNMENT = 4096, 16, 256


def syscall_in(registers: Registers, read: Read) -> RawSyscall | None:
    """Return the syscall that a thread's registers show it to be in.

    The kernel winds a syscall that is to restart back to its instruction, before the stop."""
    pc, arguments = registers["pc"], [registers[name] for name in SYSCALL_REGISTERS]
    if from_bytes(read(pc - INSTRUCTION_BYTES, INSTRUCTION_BYTES)) == _SVC:
        arguments[0] = UNKNOWN  # the result has replaced it
    elif from_bytes(read(pc, INSTRUCTION_BYTES)) != _SVC:
        return None
    return RawSyscall(registers["x8"], tuple(arguments), registers["sp"], pc)


def call_target(space: CodeMemory, return_address: int) -> CallTarget | None:
    """Return the target of the call before a return address.

    Matches bits, so that a stack can be named without loading a disassembler."""
    call = return_address - INSTRUCTION_BYTES
    word = _word_at(space, call)
    if not _is(word, _BL):
        return None
    target = call + INSTRUCTION_BYTES * _signed(word, bits=26)
    start = target + (INSTRUCTION_BYTES if _word_at(space, target) == _BTI_C else 0)
    slot = _slot_of_stub(space, start)
    return CallTarget(slot or target, is_slot=bool(slot))


def is_in_stub(space: CodeMemory, pc: int) -> bool:
    """Return whether `pc` lies in the stub of an imported function, which has no unwind table."""
    ahead = range(pc, pc + INSTRUCTION_BYTES * _STUB_INSTRUCTIONS, INSTRUCTION_BYTES)
    jump = next((at for at in ahead if _word_at(space, at) == _BR_X17), None)
    if jump is None:
        return False
    # Three instructions lead up to the jump, or four where the pointer is signed.
    for start in (jump - 3 * INSTRUCTION_BYTES, jump - 4 * INSTRUCTION_BYTES):
        if _slot_of_stub(space, start):
            return pc >= start or (pc + INSTRUCTION_BYTES, _word_at(space, pc)) == (start, _BTI_C)
    return False


def thread_pointer_near(robust_list: int, read: Read) -> int | None:
    """Find a thread's pointer from the address of its robust list.

    The control block follows glibc's descriptor of the thread, whose size varies. It points to the
    table of the thread's storage, and the first entry of that points back to just behind it."""
    first = robust_list - robust_list % _CONTROL_BLOCK_BYTES
    for address in range(first, first + _DESCRIPTOR_REACH, _CONTROL_BLOCK_BYTES):
        if table := from_bytes(read(address, 8)):
            distance = from_bytes(read(table + 16, 8)) - address
            if _CONTROL_BLOCK_BYTES <= distance <= _MAX_TLS_ALIGNMENT:
                return address
    return None


def _slot_of_stub(space: CodeMemory, start: int) -> int | None:
    page, load = _word_at(space, start), _word_at(space, start + INSTRUCTION_BYTES)
    if not (_is(page, _ADRP_X16) and _is(load, _LDR_X17_FROM_X16)):
        return None
    pages = _signed(page >> 5, bits=19) << 2 | page >> 29 & 0b11
    return ((start >> _PAGE_BITS) + pages << _PAGE_BITS) + 8 * (load >> 10 & 0xFFF)


def _word_at(space: CodeMemory, address: int) -> int:
    return space.word(address, INSTRUCTION_BYTES) or 0


def _is(word: int, pattern: tuple[int, int]) -> bool:
    return word & pattern[0] == pattern[1]


def _signed(word: int, bits: int) -> int:
    """Return the lowest bits of a word, as a signed number."""
    field = word % (1 << bits)
    return field - (1 << bits) if field >> (bits - 1) else field
