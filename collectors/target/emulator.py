"""Runs a rank's own functions on a copy of its memory. Nothing here can reach the rank: pages are
copied on first use, writes go to the copy, and no syscall gets to the kernel."""

import contextlib
import ctypes
import errno
import mmap
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache

import unicorn

from hangscope.model.syscalls import FUTEX_COMMAND, FUTEX_WAITS
from hangscope.model.verbose import Attempt

from ..words import WORD_BYTES, WORD_MASK, from_bytes, to_unsigned
from .address_space import AddressSpace

PAGE_BYTES = 4096
STDERR = 2
_LAST_WORDS = re.compile("assert|abort|fatal", re.IGNORECASE)
# Each chunk makes unicorn slower to map the next, so code that reads widely wants larger ones.
SMALL_CHUNK, LARGE_CHUNK = 64 << 10, 128 << 10
MAX_COPIED_BYTES = 96 << 20
MAX_INSTRUCTIONS = 300_000
MAX_FUTEX_WAITS = 16  # in one call; no other thread runs in the copy, so nothing would end them
PR_SET_THP_DISABLE = 41
# Memory of our own. Its first address is also where an emulated call returns to.
SCRATCH, STACK_SIZE, HEAP_SIZE = 0x100_0000_0000, 1 << 20, 128 << 20
STACK_TOP = SCRATCH + STACK_SIZE - PAGE_BYTES

OnAccess = Callable[[int, int], None]  # an address and a size


class EmulationError(Exception):
    pass


class OutOfStepsError(EmulationError):
    """The function is waiting for something, or has too much to do."""


class UnsupportedInstructionError(EmulationError):
    """The function came to code for a CPU feature that unicorn lacks."""


class AbortedError(EmulationError):
    """The function took its arguments, or the state of the copy, for a fatal error."""


class Emulator:
    """One copy of a process, in which code runs as one of its threads. Raises EmulationError."""

    def __init__(
        self,
        space: AddressSpace,
        tid: int,
        patches: dict[int, bytes],
        seconds: float,
        chunk_bytes: int = SMALL_CHUNK,
    ) -> None:
        """`patches` replace code in the copy, by common address. `seconds` is for all calls."""
        if not space.architecture.emulation:
            raise EmulationError(f"{space.architecture.name} is not emulated")
        thread_pointer = space.target.thread_pointer(tid)
        if thread_pointer is None:
            raise EmulationError("the thread's descriptor was not found")
        self.space, self._emulation = space, space.architecture.emulation()
        self._patches = {space.real(address): code for address, code in patches.items()}
        self._deadline = time.monotonic() + seconds
        self.borrows_pages = False  # see Target.borrowed_pages, which is slow
        self._chunk_bytes = chunk_bytes
        self._chunks: set[int] = set()
        self._memory: list[mmap.mmap] = []
        self._free = SCRATCH + STACK_SIZE
        self._watchers: list[tuple[OnAccess, bool]] = []  # each with whether it wants writes
        _refuse_huge_pages()
        self._cpu = self._emulation.new_cpu()
        self._cpu.ctl_set_tcg_buffer_size(8 << 20)
        self._cpu.mem_map(SCRATCH, STACK_SIZE + HEAP_SIZE)
        self._cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._on_unmapped)
        self._cpu.hook_add(unicorn.UC_HOOK_INSN_INVALID, self._on_invalid_instruction)
        self._emulation.hook_syscalls(self._cpu, self._serve_syscall)
        # Code that was translated while there was no memory hook would pass by those added later.
        self._cpu.hook_add(unicorn.UC_HOOK_MEM_READ, lambda *_: None, begin=1, end=1)
        self._cpu.reg_write(self._emulation.thread_pointer, thread_pointer)
        self._fresh_cpu = self._cpu.context_save()
        missing = self._emulation.missing_instructions
        self._missing_instructions = missing(self._cpu, self) if missing else None
        # unicorn reports no new block of code until it has run one.
        self.call(self.allocate(PAGE_BYTES, self._emulation.return_zero), steps=0)

    def allocate(self, size: int, content: bytes = b"") -> int:
        """The address of fresh, zeroed pages that begin with `content`."""
        address = self._free
        self._free += size + -size % PAGE_BYTES
        if self._free > SCRATCH + STACK_SIZE + HEAP_SIZE:
            raise EmulationError("out of scratch memory")
        self.write(address, content)
        return address

    def read(self, address: int, size: int) -> bytes:
        """From the copy. Empty where nothing is mapped."""
        return bytes(self._cpu.mem_read(address, size)) if self._load(address, size) else b""

    def word(self, address: int, size: int = 8) -> int:
        """From the copy, unsigned. 0 where nothing is mapped."""
        return from_bytes(self.read(address, size))

    def write(self, address: int, data: bytes) -> None:
        """To the copy."""
        if data and self._load(address, len(data)):
            self._cpu.mem_write(address, data)

    def load_operand(self, address: int, size: int) -> bytes:
        """A read by an instruction that runs outside unicorn."""
        self._note_access(address, size, is_write=False)
        return bytes(self._cpu.mem_read(address, size))

    def store_operand(self, address: int, data: bytes) -> None:
        """A write by an instruction that runs outside unicorn."""
        self._note_access(address, len(data), is_write=True)
        self._cpu.mem_write(address, data)

    def call(self, function: int, *arguments: int, steps: int = MAX_INSTRUCTIONS) -> int | None:
        """Runs a function that takes integers. Returns its result, or None after `stop`."""
        cpu, emulation = self._cpu, self._emulation
        words = [to_unsigned(argument) for argument in arguments]
        emulation.prepare_stack(cpu, STACK_TOP, SCRATCH, words[len(emulation.arguments) :])
        for register, word in zip(emulation.arguments, words, strict=False):
            cpu.reg_write(register, word)
        pc, self._stopped, self._last_words = self.space.real(function), False, ""
        self._futex_waits = 0
        self._failure: EmulationError | None = None
        while True:
            self._check_deadline()
            self._has_new_code = False
            try:
                cpu.emu_start(pc, SCRATCH, count=steps)
                fault = None
            except unicorn.UcError as error:
                fault = error
            pc = cpu.reg_read(emulation.pc)
            if self._failure:
                raise self._failure
            if self._last_words:
                raise AbortedError(self._last_words)
            if self._futex_waits > MAX_FUTEX_WAITS:
                raise OutOfStepsError(f"it waits for another thread at {self._describe(pc)}")
            if self._stopped:
                return None
            if pc == SCRATCH:
                return int(cpu.reg_read(emulation.result))
            if self._has_new_code:
                continue
            self._check_deadline()
            if not fault:
                raise OutOfStepsError(f"still at {self._describe(pc)} after {steps} instructions")
            if fault.errno == unicorn.UC_ERR_INSN_INVALID:
                raise UnsupportedInstructionError(f"{fault} at {self._describe(pc)}")
            # The CPU remembers its exceptions, and would halt for good at the third.
            cpu.context_restore(self._fresh_cpu)
            raise EmulationError(f"{fault} at {self._describe(pc)}")

    def call_until_deadline(self, function: int, *arguments: int) -> int | None:
        """Runs a function with no limit on its instructions, since counting them is slow."""
        timer = threading.Timer(self._deadline - time.monotonic(), self._cpu.emu_stop)
        timer.start()
        try:
            return self.call(function, *arguments, steps=0)
        finally:
            timer.cancel()
            timer.join()

    def stop(self) -> None:
        """Ends the running call, from a hook."""
        self._stopped = True
        self._cpu.emu_stop()

    def skip_function(self, function: int) -> None:
        """From now on, it returns 0 at once."""
        address, code = self.space.real(function), self._emulation.return_zero
        self.write(address, code)
        self._cpu.ctl_remove_cache(address, address + len(code))

    def intercept(self, function: int, on_entry: Callable[[int], None]) -> None:
        """Calls `on_entry` with the function's first argument, each time that it is entered."""
        address = self.space.real(function)

        def hook(*_: object) -> None:
            on_entry(self._cpu.reg_read(self._emulation.arguments[0]))

        self._cpu.hook_add(unicorn.UC_HOOK_CODE, hook, begin=address, end=address)

    @contextlib.contextmanager
    def watching(self, on_access: OnAccess, writes: bool = False) -> Iterator[None]:
        """Reports each read, or each write, outside the emulator's own stack."""

        def hook(_cpu: object, _kind: int, address: int, size: int, *_: object) -> None:
            on_access(address, size)

        kind = unicorn.UC_HOOK_MEM_WRITE if writes else unicorn.UC_HOOK_MEM_READ
        spans = ((1, SCRATCH - 1), (SCRATCH + STACK_SIZE, WORD_MASK))
        handles = [self._cpu.hook_add(kind, hook, begin=low, end=high) for low, high in spans]
        self._watchers.append((on_access, writes))
        try:
            yield
        finally:
            self._watchers.pop()
            for handle in handles:
                self._cpu.hook_del(handle)

    def _check_deadline(self) -> None:
        if time.monotonic() >= self._deadline:
            raise EmulationError("out of time")

    def _on_invalid_instruction(self, *_: object) -> bool:
        try:
            self._check_deadline()
            return bool(self._missing_instructions and self._missing_instructions.run())
        except EmulationError as error:  # unicorn would report the instruction in its place
            self._failure = error
            return False

    def _note_access(self, address: int, size: int, is_write: bool) -> None:
        """Watchers hear of it a word at a time, as they do from unicorn."""
        if not self._load(address, size):
            raise EmulationError(f"nothing is mapped at {address:#x}")
        for on_access, wants_writes in self._watchers:
            if wants_writes == is_write and not SCRATCH <= address < SCRATCH + STACK_SIZE:
                for offset in range(0, size, WORD_BYTES):
                    on_access(address + offset, min(WORD_BYTES, size - offset))

    def _describe(self, address: int) -> str:
        image = self.space.image_at(self.space.common(address))
        return f"{image.path}+{address - image.start:#x}" if image else f"{address:#x}"

    def _on_unmapped(self, _cpu: object, kind: int, address: int, size: int, *_: object) -> bool:
        is_loaded = self._load(address, size)
        if kind != unicorn.UC_MEM_FETCH_UNMAPPED:
            return is_loaded
        # A translation that began before its page was there could never be withdrawn. So this one
        # is given up, and `call` starts it again.
        self._has_new_code = is_loaded
        return False

    def _serve_syscall(self) -> None:
        cpu, emulation = self._cpu, self._emulation
        numbers = self.space.architecture.syscall_numbers
        number, result = cpu.reg_read(emulation.syscall_number), -errno.EAGAIN
        if number == numbers["write"]:  # libraries retry a wake-up until it seems to be written
            fd, text, result = map(cpu.reg_read, emulation.syscall_arguments[:3])
            if fd == STDERR:
                self._note_output(self.read(text, min(result, 200)).decode(errors="replace"))
        elif number == numbers["futex"]:
            command = cpu.reg_read(emulation.syscall_arguments[1]) & FUTEX_COMMAND
            self._futex_waits += command in FUTEX_WAITS
            if self._futex_waits > MAX_FUTEX_WAITS:
                self.stop()
        elif number == numbers["getpid"]:
            result = self.space.target.main_thread
        elif number == numbers["brk"]:  # its way of failing
            result = 0
        elif number == numbers["mmap"]:
            with Attempt("serve an emulated mmap", EmulationError):
                result = self.allocate(cpu.reg_read(emulation.syscall_arguments[1]))
        cpu.reg_write(emulation.result, to_unsigned(result))

    def _note_output(self, text: str) -> None:
        """A library that is giving up would go on to wait for its launcher."""
        if _LAST_WORDS.search(text):
            self._last_words = " ".join(text.split())
            self.stop()

    def _load(self, address: int, size: int) -> bool:
        """Copies the chunks of a range that are still missing. False if one is not mapped."""
        chunk = self._chunk_bytes
        for start in range(address - address % chunk, address + size, chunk):
            if start in self._chunks or in_scratch(start):
                continue
            end = start + chunk
            mappings = self.space.mappings_between(start, end)
            if not mappings or len(self._chunks) * chunk >= MAX_COPIED_BYTES:
                return False
            self._chunks.add(start)
            self._map_chunk(start)
            for mapping in mappings:
                overlap = max(mapping.start, start), min(mapping.end, end)
                if self.borrows_pages:
                    for low, data in self.space.target.borrowed_pages(mapping, *overlap):
                        self._cpu.mem_write(low, data)
                for low, high in self.space.target.harmless_runs(mapping, *overlap):
                    data = self.space.read(low, high - low)
                    self._cpu.mem_write(low, data)
                    if self._missing_instructions and "x" in mapping.permissions:
                        self._missing_instructions.inspect_code(low, data)
            for at, code in self._patches.items():
                if start <= at < end:
                    self._cpu.mem_write(at, code)
        return True

    def _map_chunk(self, start: int) -> None:
        """Its pages are all about to be written, and come faster together than one by one."""
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        memory = mmap.mmap(-1, self._chunk_bytes, flags)
        self._memory.append(memory)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._cpu.mem_map_ptr(start, self._chunk_bytes, unicorn.UC_PROT_ALL, address)


@cache
def _refuse_huge_pages() -> None:
    """unicorn asks for them, and clearing them takes longer than most copies are in use."""
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def in_scratch(address: int) -> bool:
    return SCRATCH <= address < SCRATCH + STACK_SIZE + HEAP_SIZE
