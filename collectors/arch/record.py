"""All that the collectors know of a CPU. A capability that a CPU's package lacks is None."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hangscope.model.proctext import RawSyscall
from hangscope.model.syscalls import Read

from .analysis import CodeMemory, Decoder

Registers = dict[str, int]


class CallTarget(NamedTuple):
    address: int
    is_slot: bool  # the address is not the function's, but that of a word that points to it


class EmulatedProcess(Protocol):
    """What an instruction that runs outside unicorn needs of the emulator."""

    def read(self, address: int, size: int) -> bytes: ...
    def load_operand(self, address: int, size: int) -> bytes: ...
    def store_operand(self, address: int, data: bytes) -> None: ...


class MissingInstructions(Protocol):
    """Runs the instructions that unicorn lacks, in one copy of a process."""

    def inspect_code(self, start: int, code: bytes) -> None:
        """Inspect a stretch of code as it is copied into the emulator."""

    def run(self) -> bool:
        """Run an instruction that unicorn has rejected, and return whether that was possible."""


class Emulation(NamedTuple):
    """How to run this CPU's code in unicorn. Registers are unicorn's numbers for them."""

    new_cpu: Callable[[], Any]
    pc: int
    result: int
    thread_pointer: int
    arguments: tuple[int, ...]
    syscall_number: int
    syscall_arguments: tuple[int, ...]
    # Takes the CPU and a function, and has the function called in place of each syscall.
    hook_syscalls: Callable[[Any, Callable[[], None]], None]
    # Takes the CPU, the top of a stack, a return address, and the arguments that get no register.
    prepare_stack: Callable[[Any, int, int, list[int]], None]
    # Instructions of the dynamic linker's that unicorn lacks, each with one to run in its place.
    linker_replacements: Mapping[bytes, bytes]
    # Machine code for patching a copy of libc.
    return_zero: bytes
    return_fresh_id: bytes  # a new number each time, with only the top bit of its high half set
    jump: Callable[[int, int], bytes]  # from the first address to the second
    # Code for malloc and its kin around a counter. With it, a running interpreter can be asked.
    allocator_code: Callable[[int], dict[str, bytes]] | None = None
    missing_instructions: Callable[[Any, EmulatedProcess], MissingInstructions] | None = None


@dataclass(frozen=True)
class Architecture:
    name: str  # as `uname -m` gives it
    registers: tuple[str, ...]  # in the order of NT_PRSTATUS
    pc: str
    sp: str
    fp: str
    first_argument: str
    callee_saved: tuple[str, ...]
    address_mask: int  # the bits of a code pointer that are its address
    # The registers of a perf event's sample, in the order of their bits in asm/perf_regs.h.
    sampled_registers: Mapping[int, str]
    # The syscall that a thread with these registers is in, or has just left.
    syscall_in: Callable[[Registers, Read], RawSyscall | None]
    # Of the syscalls that we make or emulate; those in which a rank waits are in the model.
    syscall_numbers: Mapping[str, int]

    # The general registers, by their numbers in DWARF, for the variables that they hold.
    dwarf_registers: tuple[str, ...] = ()
    # How far below its caller's stack pointer a call keeps its return address.
    return_slot_depth: int | None = None
    # Or the register in which it does, until the function that was called saves it.
    link_register: str | None = None
    # Whether an address is in a stub that has no unwind table, and leaves that register alone.
    is_in_stub: Callable[[CodeMemory, int], bool] | None = None
    # What the call instruction before a return address names.
    call_target: Callable[[CodeMemory, int], CallTarget | None] | None = None
    # The thread pointer, from the address of the thread's robust futex list.
    thread_pointer_near: Callable[[int, Read], int | None] | None = None
    # The instructions by which a loop tells the CPU that it only waits.
    spin_hints: tuple[bytes, ...] = ()
    breakpoint_bytes: int = 8  # the length that a debug register wants for an instruction
    mutex_bytes: int = 40  # of glibc's pthread_mutex_t
    # Where glibc's descriptor of a thread has a word that points to itself.
    self_pointer_offset: int = 0
    # These two import their libraries when they are called.
    decoder: Callable[[], Decoder] | None = None
    emulation: Callable[[], Emulation] | None = None

    @property
    def reads_calls(self) -> bool:
        return bool(self.decoder and self.emulation)
