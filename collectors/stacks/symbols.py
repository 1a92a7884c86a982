"""Names and source lines for code addresses, through drgn."""

import contextlib
import os
import re
from functools import cache, cached_property

import drgn
from msgspec.structs import replace

from hangscope.model.capture import Frame
from hangscope.model.frames.symbol_names import printable, readable_name
from hangscope.model.frames.user_code import is_fortran, is_users_source
from hangscope.model.verbose import Attempt

from ..target.address_space import SLOT_BITS, AddressSpace, Image
from ..target.elf import sections_of
from .libdw import DebugInfo
from .scopes import CallScope, calls_at

# Their separate debug info is slow to load, and renames functions that signatures sample for.
_RUNTIME = re.compile(r"(ld-|lib(c|m|pthread|gfortran|stdc\+\+|gcc_s)[.-]|\[vdso)")
# Compressed debug info is inflated whole, in memory that may count against the job's own limit.
MAX_INFLATED_BYTES = 100_000_000
COMPILATION_FOLDER = 0x1B  # DW_AT_comp_dir
_DRGN_ERRORS = (LookupError, OSError, ValueError, drgn.BadDataError, drgn.FaultError)


class Binary:
    """One file's symbols and lines, at its common address."""

    def __init__(self, space: AddressSpace, image: Image) -> None:
        self.path, self.start = image.path, image.common
        self._program = drgn.Program(drgn.host_platform)
        self._program.set_enabled_debug_info_finders(["standard"])  # no network
        self.is_runtime = bool(_RUNTIME.match(os.path.basename(image.path)))
        module = add_module(self._program, space, image, debug_info=True)
        if module.loaded_file_path and not self.is_runtime:
            with Attempt(f"load the debug info of {image.path}", *_DRGN_ERRORS):
                self._program.load_module_debug_info(module)
        self._debug_file = _open_debug_file(module, space, image)
        self.inflated_bytes = _inflated_bytes(self._debug_file)
        inflated = sum(other.inflated_bytes for other in _binaries.values() if other._has_lines)
        self.is_too_large = inflated + self.inflated_bytes > MAX_INFLATED_BYTES
        self._has_lines: bool = module.debug_file_path is not None and not self.is_too_large
        self.bias = module.debug_file_bias or 0
        self.calls_at = cache(self._calls_at)
        self._frames: dict[tuple[int, bool], tuple[Frame, ...]] = {}
        self.symbols_named = cache(self._symbols_named)
        self.symbol_at = cache(self._symbol_at)

    def frames(self, pc: int, exact: bool) -> tuple[Frame, ...]:
        """Inlined calls first. A return address is not exact: it lies after its call."""
        if (pc, exact) not in self._frames:
            self._frames[pc, exact] = self._look_up(pc, pc if exact else pc - 1)
        return self._frames[pc, exact]

    @cached_property
    def _debug_info(self) -> DebugInfo | None:
        with Attempt(f"read the scopes of {self.path}", OSError):
            # libdw inflates it a second time.
            if self._debug_file is not None and 2 * self.inflated_bytes <= MAX_INFLATED_BYTES:
                return DebugInfo(self._debug_file)
        return None

    def _calls_at(self, address: int) -> list[CallScope]:
        return calls_at(self._debug_info, address - self.bias) if self._debug_info else []

    def _symbol_at(self, address: int) -> drgn.Symbol | None:
        with contextlib.suppress(*_DRGN_ERRORS):  # most addresses of a stripped file have none
            symbol = self._program.symbol(address)
            # For a nameless function, the nearest label before it would be a wrong name.
            if address < symbol.address + symbol.size:
                return symbol
        return None

    def _symbols_named(self, name: str) -> list[drgn.Symbol]:
        return [s for s in self._program.symbols(name) if s.size and s.address > self.start]

    def indirect_functions(self) -> list[drgn.Symbol]:
        return [s for s in self._program.symbols() if s.kind == drgn.SymbolKind.IFUNC]

    def _look_up(self, pc: int, address: int) -> tuple[Frame, ...]:
        symbol = self.symbol_at(address)
        outermost = readable_name(symbol.name) if symbol else None
        places = []
        if self._has_lines:
            with contextlib.suppress(*_DRGN_ERRORS):  # parts of a file can lack lines
                places = list(self._program.source_location(address))
        offset = pc - self.start
        frames = []
        for depth, place in enumerate(places, start=1):
            name = place.name()
            if depth == len(places) and outermost and (outermost != "MAIN__" or not name):
                name = outermost
            file = self._full_path(place.filename, address) if place.filename else None
            frames.append(Frame(name, file, place.line or None, self.path, offset))
        if len(frames) == 1 and is_fortran(frames[0]) and is_users_source(frames[0]):
            return self._with_inlined_calls(frames[0], address)
        return tuple(frames) or (Frame(outermost, module=self.path, offset=offset),)

    def _full_path(self, file: str, address: int) -> str:
        """Join a relative source path to the folder in which its code was compiled."""
        if not os.path.isabs(file) and self._debug_info:
            unit = self._debug_info.unit_at(address - self.bias)
            if unit and os.path.isabs(folder := unit.text(COMPILATION_FOLDER)):
                file = os.path.join(folder, file)
        return os.path.normpath(printable(file))

    def _with_inlined_calls(self, frame: Frame, address: int) -> tuple[Frame, ...]:
        """Within a Fortran module, drgn sees the innermost line and the outermost function."""
        calls, frames = self.calls_at(address), []
        file, line = frame.file, frame.line
        for call in calls[:-1]:
            frames.append(replace(frame, function=call.function, file=file, line=line))
            file, line = call.called_at
            file = file and self._full_path(file, address)
        return (*frames, replace(frame, file=file, line=line))


_binaries: dict[int, Binary] = {}


def binary_of(space: AddressSpace, image: Image) -> Binary:
    if image.common not in _binaries:
        _binaries[image.common] = Binary(space, image)
    return _binaries[image.common]


def symbol_at(space: AddressSpace, common: int) -> drgn.Symbol | None:
    """The symbol that holds an address, in whichever file that lies."""
    image = space.image_at(common)
    return binary_of(space, image).symbol_at(common) if image else None


def add_module(
    program: drgn.Program, space: AddressSpace, image: Image, debug_info: bool
) -> drgn.Module:
    """Tells drgn of an image, at its common address."""
    module = program.extra_module(image.path, image.common >> SLOT_BITS, create=True)
    module.address_range = (image.common, image.common + (1 << SLOT_BITS))  # with its bss
    if not debug_info:
        module.debug_file_status = drgn.ModuleFileStatus.DONT_WANT
    with Attempt(f"open {image.path}", *_DRGN_ERRORS):
        module.try_file(image.path, fd=space.open_file(image), force=True)
    return module


def _open_debug_file(module: drgn.Module, space: AddressSpace, image: Image) -> int | None:
    """The file itself, or a separate one that drgn found by its build id or its debug link."""
    path = module.debug_file_path
    with Attempt(f"open the debug info in {path}", OSError):
        if path is not None:
            is_own = path == module.loaded_file_path
            return space.open_file(image) if is_own else os.open(path, os.O_RDONLY)
    return None


def _inflated_bytes(fd: int | None) -> int:
    return 0 if fd is None else sum(section.inflated_size for section in sections_of(fd))
