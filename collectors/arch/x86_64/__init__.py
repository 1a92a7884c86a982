"""x86-64, with the System V calling convention."""

from ...words import WORD_BYTES, WORD_MASK
from ..analysis import Decoder
from ..record import Architecture, Emulation
from . import convention


def _decoder() -> Decoder:
    from .decoder import X86Decoder

    return X86Decoder()


def _emulation() -> Emulation:
    from .emulation import EMULATION

    return EMULATION


X86_64 = Architecture(
    name="x86_64",
    registers=convention.REGISTERS,
    pc="rip",
    sp="rsp",
    fp="rbp",
    first_argument=convention.ARGUMENT_REGISTERS[0],
    callee_saved=convention.CALLEE_SAVED,
    address_mask=WORD_MASK,
    sampled_registers=convention.SAMPLED_REGISTERS,
    syscall_in=convention.syscall_in,
    syscall_numbers=convention.SYSCALL_NUMBERS,
    dwarf_registers=(
        *("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"),
        *(f"r{number}" for number in range(8, 16)),
    ),
    spin_hints=(b"\xf3\x90",),  # pause
    return_slot_depth=WORD_BYTES,
    call_target=convention.call_target,
    thread_pointer_near=convention.thread_pointer_near,
    decoder=_decoder,
    emulation=_emulation,
)
