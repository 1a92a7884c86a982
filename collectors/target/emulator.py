"""Runs a rank's own functions on a copy of its memory. Nothing here can reach the rank: pages are
copied on first use, writes go to the copy, and no syscall gets to the kernel."""

import contextlib
import ctypes
import errno
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any

import unicorn
from unicorn import x86_const as x86

from ..arch.x86_64.values import ARGUMENT_REGISTERS
from ..progress.shared_memory import resident_runs
from .address_space import AddressSpace
from .procfs import Mapping

CHUNK = 64 << 10
MAX_CHUNKS = 1024
MAX_INSTRUCTIONS = 300_000
SCRATCH, STACK_SIZE, HEAP_SIZE = 0x100_0000_0000, 1 << 20, 128 << 20
SYS_WRITE, SYS_MMAP, SYS_BRK, SYS_GET_ROBUST_LIST = 1, 9, 12, 274
WORD = (1 << 64) - 1
_ARGUMENTS = [getattr(x86, f"UC_X86_REG_{name.upper()}") for name in ARGUMENT_REGISTERS]
# The dynamic linker saves vector state with xsave, xsavec and xrstor, which unicorn lacks.
_STATE_SAVES = (b"\x0f\xae\x64\x24", b"\x0f\xc7\x64\x24", b"\x0f\xae\x6c\x24")

OnAccess = Callable[[int, int], None]  # an address and a size


class EmulationError(Exception):
    pass


class OutOfStepsError(EmulationError):
    """The function is waiting for something, or has too much to do."""


class Emulator:
    def __init__(self, space: AddressSpace, tid: int, patches: dict[int, bytes], seconds: float):
        """`patches` replace code in the copy, by common address."""
        self.space = space
        self._patches = {space.real(address): code for address, code in patches.items()}
        self._deadline = time.monotonic() + seconds
        self._chunks: set[int] = set()
        self._free = SCRATCH + STACK_SIZE
        self._cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        self._cpu.ctl_set_tcg_buffer_size(8 << 20)
        self._cpu.mem_map(SCRATCH, STACK_SIZE + HEAP_SIZE)
        self._cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._on_unmapped)
        self._cpu.hook_add(unicorn.UC_HOOK_INSN, self._on_syscall, aux1=x86.UC_X86_INS_SYSCALL)
        # Code that was translated while there was no memory hook would pass by those added later.
        self._cpu.hook_add(unicorn.UC_HOOK_MEM_READ, lambda *_: None, begin=1, end=1)
        self._cpu.reg_write(x86.UC_X86_REG_FS_BASE, _thread_pointer(space, tid))

    def allocate(self, size: int, content: bytes = b"") -> int:
        address, self._free = self._free, self._free + (size + 0xFFF & ~0xFFF)
        if self._free > SCRATCH + STACK_SIZE + HEAP_SIZE:
            raise EmulationError("out of scratch memory")
        self.write(address, content)
        return address

    def read(self, address: int, size: int) -> bytes:
        """Empty where nothing is mapped."""
        return bytes(self._cpu.mem_read(address, size)) if self._load(address, size) else b""

    def write(self, address: int, data: bytes) -> None:
        if data and self._load(address, len(data)):
            self._cpu.mem_write(address, data)

    def call(self, function: int, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> int | None:
        """The result, or None if it was told to stop. Raises EmulationError."""
        sp = SCRATCH + STACK_SIZE - 0x1008
        words = [SCRATCH, *(word & WORD for word in arguments[6:])]
        self._cpu.mem_write(sp, struct.pack(f"{len(words)}Q", *words))
        self._cpu.reg_write(x86.UC_X86_REG_RSP, sp)
        for register, word in zip(_ARGUMENTS, arguments, strict=False):
            self._cpu.reg_write(register, word & WORD)
        pc, self._stopped = self.space.real(function), False
        while time.monotonic() < self._deadline:
            failure = EmulationError
            with contextlib.suppress(unicorn.UcError):
                self._cpu.emu_start(pc, SCRATCH, count=steps)
                failure = OutOfStepsError
            pc = self._cpu.reg_read(x86.UC_X86_REG_RIP)
            if self._stopped:
                return None
            if pc == SCRATCH:
                return int(self._cpu.reg_read(x86.UC_X86_REG_RAX))
            if self.read(pc, 4) not in _STATE_SAVES:
                raise failure(f"stopped at {self.space.common(pc):#x}")
            pc += 5
        raise EmulationError("out of time")

    def stop(self) -> None:
        self._stopped = True
        self._cpu.emu_stop()

    def intercept(self, function: int, on_entry: Callable[[int], None]) -> None:
        """Calls `on_entry` with the function's first argument."""
        address = self.space.real(function)

        def hook(cpu: Any, *_: object) -> None:
            on_entry(cpu.reg_read(x86.UC_X86_REG_RDI))

        self._cpu.hook_add(unicorn.UC_HOOK_CODE, hook, begin=address, end=address)

    @contextlib.contextmanager
    def watching(self, on_access: OnAccess, writes: bool = False) -> Iterator[None]:
        """Reports each access outside the emulator's own stack."""

        def hook(_cpu: object, _kind: int, address: int, size: int, *_: object) -> None:
            on_access(address, size)

        kind = unicorn.UC_HOOK_MEM_WRITE if writes else unicorn.UC_HOOK_MEM_READ
        spans = ((1, SCRATCH - 1), (SCRATCH + STACK_SIZE, WORD))
        handles = [self._cpu.hook_add(kind, hook, begin=low, end=high) for low, high in spans]
        try:
            yield
        finally:
            for handle in handles:
                self._cpu.hook_del(handle)

    def _on_unmapped(self, _cpu: object, _kind: int, address: int, size: int, *_: object) -> bool:
        return self._load(address, size)

    def _on_syscall(self, cpu: Any, _data: object) -> None:
        number, result = cpu.reg_read(x86.UC_X86_REG_RAX), -errno.EAGAIN
        if number == SYS_WRITE:  # libraries retry a wake-up until it seems to be written
            result = cpu.reg_read(x86.UC_X86_REG_RDX)
        elif number == SYS_BRK:  # its way of failing
            result = 0
        elif number == SYS_MMAP:
            with contextlib.suppress(EmulationError):
                result = self.allocate(cpu.reg_read(x86.UC_X86_REG_RSI))
        cpu.reg_write(x86.UC_X86_REG_RAX, result & WORD)

    def _load(self, address: int, size: int) -> bool:
        for start in range(address & -CHUNK, address + size, CHUNK):
            if start in self._chunks or in_scratch(start):
                continue
            mappings = self.space.mappings_between(start, start + CHUNK)
            if not mappings or len(self._chunks) >= MAX_CHUNKS:
                return False
            self._chunks.add(start)
            self._cpu.mem_map(start, CHUNK)
            for mapping in mappings:
                for low, high in self._readable(mapping, start):
                    self._cpu.mem_write(low, self.space.read(low, high - low))
            for at, code in self._patches.items():
                if start <= at < start + CHUNK:
                    self._cpu.mem_write(at, code)
        return True

    def _readable(self, mapping: Mapping, chunk: int) -> list[tuple[int, int]]:
        """Reading a device's page could act on it, and reading a shared one would allocate it."""
        low, high = max(mapping.start, chunk), min(mapping.end, chunk + CHUNK)
        is_device = mapping.path.startswith("/dev/") and not mapping.path.startswith(
            ("/dev/shm/", "/dev/zero")
        )
        if (
            is_device
            or "r" not in mapping.permissions
            or mapping.path.startswith(("[vvar", "anon_inode"))
        ):
            return []
        if "s" not in mapping.permissions:
            return [(low, high)]
        with open(f"/proc/{self.space.pid}/pagemap", "rb", buffering=0) as pagemap:
            return list(resident_runs(pagemap.fileno(), low, high))


def in_scratch(address: int) -> bool:
    return SCRATCH <= address < SCRATCH + STACK_SIZE + HEAP_SIZE


def _thread_pointer(space: AddressSpace, tid: int) -> int:
    """With no stop: the robust list lies in the thread's descriptor, which points to itself."""
    head, size = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.CDLL(None).syscall(SYS_GET_ROBUST_LIST, tid, ctypes.byref(head), ctypes.byref(size))
    for address in range(head.value & -64, head.value - 2048, -64):
        if space.word(address) == address == space.word(address + 16):
            return address
    raise EmulationError("the thread's descriptor was not found")
