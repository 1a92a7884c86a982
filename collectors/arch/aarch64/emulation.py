"""Setting unicorn up for aarch64."""

import struct
from collections.abc import Callable
from typing import Any

import unicorn
from unicorn import arm64_const

from ..record import Emulation
from .convention import ARGUMENT_REGISTERS, INSTRUCTION_BYTES, SYSCALL_REGISTERS

_SUPERVISOR_CALL = 2  # QEMU's number for the exception
_VECTORS_ON = 0b11 << 20 | 0b11 << 16  # in CPACR_EL1: Neon and SVE
_BRANCH, _BRANCH_RANGE = 0x14000000, 1 << 26
_RETURN = 0xD65F03C0


def _register(name: str) -> int:
    return int(getattr(arm64_const, f"UC_ARM64_REG_{name.upper()}"))


def _code(*instructions: int) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)


def _new_cpu() -> Any:
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
    # The default model lacks the atomic instructions that every server's code uses.
    cpu.ctl_set_cpu_model(arm64_const.UC_CPU_ARM64_MAX)
    return cpu


def _hook_syscalls(cpu: Any, serve: Callable[[], None]) -> None:
    def on_exception(_cpu: object, number: int, _data: object) -> None:
        if number != _SUPERVISOR_CALL:
            raise unicorn.UcError(unicorn.UC_ERR_INSN_INVALID)
        serve()

    cpu.hook_add(unicorn.UC_HOOK_INTR, on_exception)
    cpu.reg_write(_register("cpacr_el1"), _VECTORS_ON)


def _prepare_stack(cpu: Any, top: int, return_address: int, arguments: list[int]) -> None:
    cpu.mem_write(top, struct.pack(f"<{len(arguments)}Q", *arguments))
    cpu.reg_write(_register("sp"), top)
    cpu.reg_write(_register("x30"), return_address)


def _jump(start: int, target: int) -> bytes:
    return _code(_BRANCH | (target - start) // INSTRUCTION_BYTES % _BRANCH_RANGE)


EMULATION = Emulation(
    new_cpu=_new_cpu,
    pc=_register("pc"),
    result=_register("x0"),
    thread_pointer=_register("tpidr_el0"),
    arguments=tuple(map(_register, ARGUMENT_REGISTERS)),
    syscall_number=_register("x8"),
    syscall_arguments=tuple(map(_register, SYSCALL_REGISTERS)),
    hook_syscalls=_hook_syscalls,
    prepare_stack=_prepare_stack,
    linker_replacements={},
    return_zero=_code(0xD2800000, _RETURN),  # mov x0, 0
    # mrs x0, cntvct_el0; mov w0, w0; orr x0, x0, 1 << 63
    return_fresh_id=_code(0xD53BE040, 0x2A0003E0, 0xB2410000, _RETURN),
    jump=_jump,
)
