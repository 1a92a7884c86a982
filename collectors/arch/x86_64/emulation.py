"""Setting unicorn up for x86-64."""

import struct
from collections.abc import Callable
from typing import Any

import unicorn
from unicorn import x86_const

from ..record import Emulation
from .allocator import allocator_code
from .avx.unit import VectorUnit
from .convention import ARGUMENT_REGISTERS, SYSCALL_REGISTERS
from .unicorn_registers import register

# To bind a function, the dynamic linker saves the vector registers on the stack. unicorn has only
# the older instructions for that.
_FXSAVE, _FXRSTOR = b"\x0f\xae\x44\x24", b"\x0f\xae\x4c\x24"
_XSAVE, _XSAVEC, _XRSTOR = b"\x0f\xae\x64\x24", b"\x0f\xc7\x64\x24", b"\x0f\xae\x6c\x24"
_JUMP_LENGTH = 5


def _hook_syscalls(cpu: Any, serve: Callable[[], None]) -> None:
    cpu.hook_add(unicorn.UC_HOOK_INSN, lambda *_: serve(), aux1=x86_const.UC_X86_INS_SYSCALL)


def _prepare_stack(cpu: Any, top: int, return_address: int, arguments: list[int]) -> None:
    sp = top - 8  # as after a call from an aligned stack
    cpu.mem_write(sp, struct.pack(f"{1 + len(arguments)}Q", return_address, *arguments))
    cpu.reg_write(register("rsp"), sp)


EMULATION = Emulation(
    new_cpu=lambda: unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64),
    pc=register("rip"),
    result=register("rax"),
    thread_pointer=register("fs_base"),
    arguments=tuple(map(register, ARGUMENT_REGISTERS)),
    syscall_number=register("rax"),
    syscall_arguments=tuple(map(register, SYSCALL_REGISTERS)),
    hook_syscalls=_hook_syscalls,
    prepare_stack=_prepare_stack,
    linker_replacements={_XSAVE: _FXSAVE, _XSAVEC: _FXSAVE, _XRSTOR: _FXRSTOR},
    return_zero=b"\x31\xc0\xc3",  # xor eax, eax; ret
    return_fresh_id=b"\x0f\x31\x48\x0f\xba\xe8\x3f\xc3",  # rdtsc; bts rax, 63; ret
    allocator_code=allocator_code,
    missing_instructions=VectorUnit,
    jump=lambda start, target: b"\xe9" + struct.pack("i", target - start - _JUMP_LENGTH),
)
