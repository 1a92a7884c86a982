"""Registers, and how functions and the kernel are called."""

import re

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscalls import UNKNOWN, Read

from ...words import from_bytes, to_signed
from ..analysis import CodeMemory
from ..record import CallTarget, Registers

REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8"),
    *("rax", "rcx", "rdx", "rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp"),
    *("ss", "fs_base", "gs_base", "ds", "es", "fs", "gs"),
)
SAMPLED_REGISTERS = dict(enumerate(("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip")))
SAMPLED_REGISTERS |= {8 + number: f"r{number}" for number in range(8, 16)}
ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
SYSCALL_REGISTERS = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
SYSCALL_NUMBERS = {
    "write": 1,
    "futex": 202,
    "mmap": 9,
    "brk": 12,
    "getpid": 39,
    "get_robust_list": 274,
    "perf_event_open": 298,
}

_LARGEST_SYSCALL = 0xFFFF  # outside a syscall, orig_rax is -1
_SYSCALL_SETUP_BYTES = 24
# The last `mov $NUMBER, %eax` or `xor %eax, %eax`, and then `syscall`.
_SETS_NUMBER = re.compile(rb".*(?:\xb8(..)\x00\x00|\x31\xc0).*\x0f\x05", re.DOTALL)
_CALL_DIRECT, _CALL_THROUGH_GOT, _JUMP_THROUGH_GOT = b"\xe8", b"\xff\x15", b"\xff\x25"
_BND, _ENDBR64 = b"\xf2", b"\xf3\x0f\x1e\xfa"
_STUB_PREFIXES = (b"", _BND, _ENDBR64, _ENDBR64 + _BND)
_DESCRIPTOR_ALIGNMENT, _DESCRIPTOR_REACH = 64, 2048


def syscall_in(registers: Registers, read: Read) -> RawSyscall | None:
    number: int | None = registers["orig_rax"]
    if number == UNKNOWN:
        number = _syscall_before(registers, read)
    if number is None or number > _LARGEST_SYSCALL:
        return None
    arguments = tuple(registers[name] for name in SYSCALL_REGISTERS)
    return RawSyscall(number, arguments, registers["rsp"], registers["rip"])


def _syscall_before(registers: Registers, read: Read) -> int | None:
    """A perf event's sample has lost the number, so it is taken from the code that set it."""
    if registers["rcx"] != registers["rip"]:  # where `syscall` keeps its return address
        return None
    code = read(registers["rip"] - _SYSCALL_SETUP_BYTES, _SYSCALL_SETUP_BYTES)
    setting = _SETS_NUMBER.fullmatch(code)
    return from_bytes(setting[1] or b"") if setting else None


def call_target(space: CodeMemory, return_address: int) -> CallTarget | None:
    """Return the target of the call before a return address.

    Matches bytes, because instructions cannot be decoded backwards."""
    code = space.read(return_address - 6, 6)
    if len(code) < 6:
        return None
    target = return_address + to_signed(from_bytes(code[2:]), 4)
    if code[1:2] == _CALL_DIRECT and space.image_at(target):
        prefix, jump, rest = space.read(target, 11).partition(_JUMP_THROUGH_GOT)
        if not jump or prefix not in _STUB_PREFIXES:
            return CallTarget(target, is_slot=False)
        end_of_jump = target + len(prefix) + len(jump) + 4
        return CallTarget(end_of_jump + to_signed(from_bytes(rest[:4]), 4), is_slot=True)
    return CallTarget(target, is_slot=True) if code[:2] == _CALL_THROUGH_GOT else None


def thread_pointer_near(robust_list: int, read: Read) -> int | None:
    """Find a thread's pointer from the address of its robust list.

    The robust list lies in glibc's descriptor of the thread, which points to itself twice."""
    nearest = robust_list - robust_list % _DESCRIPTOR_ALIGNMENT
    for address in range(nearest, robust_list - _DESCRIPTOR_REACH, -_DESCRIPTOR_ALIGNMENT):
        if address and from_bytes(read(address, 8)) == address == from_bytes(read(address + 16, 8)):
            return address
    return None
