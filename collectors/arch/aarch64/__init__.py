"""64-bit Arm: stacks and syscalls, but no decoding or emulation."""

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscalls import UNKNOWN, Read

from ..record import Architecture, Registers

SVC = b"\x01\x00\x00\xd4"


def _syscall_in(registers: Registers, read: Read) -> RawSyscall | None:
    if read(registers["pc"] - len(SVC), len(SVC)) != SVC:
        return None
    # The result has replaced the first argument.
    arguments = (UNKNOWN, *(registers[f"x{number}"] for number in range(1, 6)))
    return RawSyscall(registers["x8"], arguments, registers["sp"], registers["pc"])


AARCH64 = Architecture(
    name="aarch64",
    registers=(*(f"x{number}" for number in range(31)), "sp", "pc", "pstate"),
    pc="pc",
    sp="sp",
    fp="x29",
    callee_saved=tuple(f"x{number}" for number in range(19, 30)),
    address_mask=(1 << 48) - 1,  # return addresses are signed in their top bits
    dwarf_registers=(*(f"x{number}" for number in range(31)), "sp"),
    syscall_in=_syscall_in,
    syscall_numbers={"get_robust_list": 100, "perf_event_open": 241},
)
