"""The calls that hold a code address, inlined ones too, and where each keeps its numbers."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from .libdw import DebugInfo, Entry, Operation
from .locations import constant

MAX_ENTRIES = 2000  # looked at in one scope
MAX_DEPTH = 64  # of scopes, and of a type's aliases
# The numbers of the DWARF 5 standard.
PARAMETER, VARIABLE, BLOCK, INLINED_CALL = 0x05, 0x34, 0x0B, 0x1D
BASE_TYPE, ENUMERATION, TYPEDEF, REFERENCE = 0x24, 0x04, 0x16, 0x10
QUALIFIERS = (0x26, 0x35, 0x37, 0x47)  # const, volatile, restrict and atomic
LOCATION, BYTE_SIZE, CONST_VALUE, ARTIFICIAL, DECLARATION = 0x02, 0x0B, 0x1C, 0x34, 0x3C
ENCODING, FRAME_BASE, TYPE, CALL_FILE, CALL_LINE = 0x3E, 0x40, 0x49, 0x58, 0x59
DECLARATION_LINE = 0x3B

Kind = Literal["boolean", "float", "signed", "unsigned"]
_KINDS: dict[int | None, Kind] = {2: "boolean", 4: "float", 5: "signed", 7: "unsigned"}
_CHARACTERS: dict[int | None, Kind] = {6: "signed", 8: "unsigned"}  # numbers only as int8_t
_NUMBERS_OF_MPI = ("MPI_Aint", "MPI_Offset", "MPI_Count")


class Number(NamedTuple):
    """A variable that holds one."""

    name: str
    kind: Kind
    size: int
    location: tuple[Operation, ...]  # empty where the optimiser did not keep it
    is_reference: bool
    declared_at: int = 0  # the line of a local variable; 0 for an argument


class CallScope(NamedTuple):
    function: str
    called_at: tuple[str | None, int | None]  # the file and line, of an inlined call
    frame_base: tuple[Operation, ...]
    numbers: list[Number]  # those of inner blocks first


def calls_at(info: DebugInfo, address: int) -> list[CallScope]:
    """Innermost first."""
    unit = info.unit_at(address)
    scope = unit and info.function_at(unit, address)
    if not unit or not scope:
        return []
    frame_base = scope.expression(FRAME_BASE, address)
    calls = [CallScope(scope.name, (None, None), frame_base, [])]
    for _ in range(MAX_DEPTH):
        children = [(child.tag, child) for child in islice(scope.children(), MAX_ENTRIES)]
        variables = (child for tag, child in children if tag in (PARAMETER, VARIABLE))
        calls[0].numbers[:0] = filter(None, (_number(entry, address) for entry in variables))
        inner = (c for tag, c in children if tag in (BLOCK, INLINED_CALL) and c.holds(address))
        if not (scope := next(inner, None)):
            break
        if scope.tag == INLINED_CALL:
            file = unit.source_file(scope.number(CALL_FILE) or 0)
            called_at = file and os.path.normpath(file), scope.number(CALL_LINE)
            calls.insert(0, CallScope(scope.name, called_at, frame_base, []))
    return calls


def _number(variable: Entry, address: int) -> Number | None:
    """None for a string, an array, a structure, a pointer, a character and a library's handle."""
    name, types = variable.name, list(islice(_types_of(variable), MAX_DEPTH))
    is_written = name.isidentifier() and not name.startswith("_") and not variable.has(ARTIFICIAL)
    if not types or not is_written or variable.has(DECLARATION):
        return None
    aliases = [entry.name for entry in types if entry.tag == TYPEDEF]
    kind, size = _kind_of(types[-1], aliases), types[-1].number(BYTE_SIZE) or 0
    if not kind or size not in ((4, 8) if kind == "float" else (1, 2, 4, 8)):
        return None
    location = variable.expression(LOCATION, address)
    if not location and (value := variable.number(CONST_VALUE)) is not None:
        location = constant(value)
    is_reference = any(entry.tag == REFERENCE for entry in types)
    line = variable.number(DECLARATION_LINE) if variable.tag == VARIABLE else None
    return Number(name, kind, size, location, is_reference, line or 0)


def _types_of(entry: Entry) -> Iterator[Entry]:
    """Through aliases, qualifiers and a reference, to the type itself."""
    its_type = entry.referenced(TYPE)
    while its_type:
        yield its_type
        is_alias = its_type.tag in (TYPEDEF, REFERENCE, *QUALIFIERS)
        its_type = its_type.referenced(TYPE) if is_alias else None


def _kind_of(its_type: Entry, aliases: list[str]) -> Kind | None:
    handles = {name for name in aliases if name.startswith("MPI_") or name in ("hid_t", "wchar_t")}
    if handles.difference(_NUMBERS_OF_MPI):
        return None
    if its_type.tag == ENUMERATION:
        return "signed"
    if its_type.tag != BASE_TYPE:
        return None
    if "char" in its_type.name:
        is_byte = any("int8" in name for name in aliases)
        return _CHARACTERS.get(its_type.number(ENCODING)) if is_byte else None
    return _KINDS.get(its_type.number(ENCODING))
