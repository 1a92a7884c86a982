"""64-bit Arm, with its standard calling convention."""

from ..analysis import Decoder
from ..record import Architecture, Emulation
from . import convention


def _decoder() -> Decoder:
    from .decoder import ArmDecoder

    return ArmDecoder()


def _emulation() -> Emulation:
    from .emulation import EMULATION

    return EMULATION


AARCH64 = Architecture(
    name="aarch64",
    registers=(*convention.GENERAL_REGISTERS, "sp", "pc", "pstate"),
    pc="pc",
    sp="sp",
    fp="x29",
    first_argument=convention.ARGUMENT_REGISTERS[0],
    callee_saved=convention.CALLEE_SAVED,
    address_mask=(1 << 48) - 1,  # return addresses are signed in their top bits
    dwarf_registers=(*convention.GENERAL_REGISTERS, "sp"),
    sampled_registers=dict(enumerate((*convention.GENERAL_REGISTERS, "sp", "pc"))),
    syscall_in=convention.syscall_in,
    syscall_numbers=convention.SYSCALL_NUMBERS,
    link_register="x30",
    is_in_stub=convention.is_in_stub,
    call_target=convention.call_target,
    thread_pointer_near=convention.thread_pointer_near,
    spin_hints=tuple(map(bytes.fromhex, ("3f2003d5", "5f2003d5", "df3f03d5"))),  # yield, wfe, isb
    breakpoint_bytes=convention.INSTRUCTION_BYTES,
    mutex_bytes=48,
    self_pointer_offset=convention.ROBUST_LIST_OFFSET,
    decoder=_decoder,
    emulation=_emulation,
)
