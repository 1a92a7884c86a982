"""A file's debug information entries, through the elfutils library that drgn has loaded.

drgn itself finds no function that lies in a Fortran module, or that Clang puts in a namespace.
"""

import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "dwarf_begin": (c_void_p, c_int, c_int),
    "dwarf_addrdie": (c_void_p, c_void_p, c_uint64, c_void_p),
    "dwarf_getfuncs": (ctypes.c_ssize_t, c_void_p, c_void_p, c_void_p, ctypes.c_ssize_t),
    "dwarf_haspc": (c_int, c_void_p, c_uint64),
    "dwarf_diename": (c_char_p, c_void_p),
    "dwarf_formstring": (c_char_p, c_void_p),
    "dwarf_attr_integrate": (c_void_p, c_void_p, c_uint, c_void_p),
    "dwarf_formref_die": (c_void_p, c_void_p, c_void_p),
    "dwarf_getlocation_addr": (c_int, c_void_p, c_uint64, c_void_p, c_void_p, c_size_t),
    "dwarf_filesrc": (c_char_p, c_void_p, c_size_t, c_void_p, c_void_p),
}
_READ_ONLY, _GO_ON, _STOP = 0, 0, 1
_OP_IMPLICIT_VALUE, _OP_ADDR, _OP_ADDRX = 0x9E, 0x03, 0xA1
_Opaque = c_uint64 * 4  # room for a Dwarf_Die or a Dwarf_Attribute
_Visitor = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)


class _Op(ctypes.Structure):
    _fields_ = (("atom", c_uint8), ("first", c_uint64), ("second", c_uint64), ("at", c_uint64))


class _Block(ctypes.Structure):
    _fields_ = (("length", c_uint64), ("data", c_void_p))


class Operation(NamedTuple):
    """One step of a location expression. Its operands are unsigned."""

    code: int
    first: int = 0
    second: int = 0
    data: bytes = b""


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(import_module("_drgn").__file__)  # with the symbols of what it links
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class Entry:
    """One debug information entry. Attributes include those that it inherits."""

    def __init__(self) -> None:
        self.die = _Opaque()

    @property
    def tag(self) -> int:
        return int(_library().dwarf_tag(self.die))

    @property
    def name(self) -> str:
        name: bytes = _library().dwarf_diename(self.die) or b""
        return name.decode(errors="replace")

    def holds(self, address: int) -> bool:
        return bool(_library().dwarf_haspc(self.die, address) > 0)

    def children(self) -> Iterator["Entry"]:
        child = Entry()
        has_ended = _library().dwarf_child(self.die, child.die)
        while not has_ended:
            yield child
            elder, child = child, Entry()
            has_ended = _library().dwarf_siblingof(elder.die, child.die)

    def number(self, code: int) -> int | None:
        """Unsigned."""
        attribute, value = self._attribute(code), c_uint64()
        failed = not attribute or _library().dwarf_formudata(attribute, byref(value))
        return None if failed else value.value

    def text(self, code: int) -> str:
        attribute = self._attribute(code)
        value: bytes | None = _library().dwarf_formstring(attribute) if attribute else None
        return (value or b"").decode(errors="replace")

    def has(self, code: int) -> bool:
        return self._attribute(code) is not None

    def referenced(self, code: int) -> "Entry | None":
        attribute, entry = self._attribute(code), Entry()
        return entry if attribute and _library().dwarf_formref_die(attribute, entry.die) else None

    def expression(self, code: int, address: int) -> tuple[Operation, ...]:
        """The one that holds at an address, which may be none."""
        attribute, steps, count = self._attribute(code), POINTER(_Op)(), c_size_t()
        find = _library().dwarf_getlocation_addr
        if not attribute or find(attribute, address, byref(steps), byref(count), 1) < 1:
            return ()
        return tuple(_operation(attribute, steps[at]) for at in range(count.value))

    def source_file(self, index: int) -> str | None:
        """From the table of the unit that this entry is."""
        files, count = c_void_p(), c_size_t()
        if _library().dwarf_getsrcfiles(self.die, byref(files), byref(count)):
            return None
        name: bytes | None = _library().dwarf_filesrc(files, index, None, None)
        return name.decode(errors="replace") if name else None

    def _attribute(self, code: int) -> "ctypes.Array[c_uint64] | None":
        attribute = _Opaque()
        return attribute if _library().dwarf_attr_integrate(self.die, code, attribute) else None


class DebugInfo:
    """Its addresses are those in the file. It keeps the descriptor open. Raises OSError."""

    def __init__(self, fd: int) -> None:
        try:
            self._dwarf = _library().dwarf_begin(fd, _READ_ONLY)
        except AttributeError as error:
            raise OSError(f"this drgn does not expose libdw: {error}") from None
        if not self._dwarf:
            raise OSError("libdw cannot read it")

    def unit_at(self, address: int) -> Entry | None:
        unit = Entry()
        return unit if _library().dwarf_addrdie(self._dwarf, address, unit.die) else None

    def function_at(self, unit: Entry, address: int) -> Entry | None:
        found: list[Entry] = []

        def visit(die: int, _: object) -> int:
            if _library().dwarf_haspc(die, address) <= 0:
                return _GO_ON
            found.append(Entry())
            ctypes.memmove(found[0].die, die, ctypes.sizeof(_Opaque))
            return _STOP

        _library().dwarf_getfuncs(unit.die, _Visitor(visit), None, 0)
        return found[0] if found else None


def _operation(attribute: "ctypes.Array[c_uint64]", step: _Op) -> Operation:
    library = _library()
    if step.atom == _OP_IMPLICIT_VALUE:
        block = _Block()
        if not library.dwarf_getlocation_implicit_value(attribute, byref(step), byref(block)):
            return Operation(step.atom, data=ctypes.string_at(block.data, min(block.length, 16)))
    if step.atom == _OP_ADDRX:  # an index into a table of addresses
        entry, address = _Opaque(), c_uint64()
        failed = library.dwarf_getlocation_attr(attribute, byref(step), entry)
        if not failed and not library.dwarf_formaddr(entry, byref(address)):
            return Operation(_OP_ADDR, address.value)
    return Operation(step.atom, step.first, step.second)
