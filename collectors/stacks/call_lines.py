"""Putting right what a compiler's tables say of a call: its line, and a frame that is missing."""

import os
import re
from itertools import groupby, islice

from msgspec.structs import replace

from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.user_code import is_fortran, is_installed, is_system, is_users_source
from hangscope.model.mpi_names import is_binding_library, is_core_library, mpi_function
from hangscope.model.verbose import Attempt, log

from ..source.files import CLOCK_SLACK, SourceFiles
from ..target.address_space import AddressSpace
from .symbols import binary_of, symbol_at
from .unwind import RawFrame

BYTES_BACK = 512  # in which to look for the line of the code before a call
_MAKES_NO_CALL = re.compile(
    r"\s*(end|contains|use|implicit|module|program|(\w+\s+)*(subroutine|function))\b|\s*[{}]?\s*$"
)
_OPENS_BLOCK = re.compile(r"\s*(\w+\s*:\s*)?(if|else|do|case)\b")


class CallLines:
    """One for the node."""

    def __init__(self) -> None:
        self._sources = SourceFiles()
        self._callers: dict[tuple[int, int | None], Stack] = {}
        self.corrected: dict[Frame, Frame] = {}

    def correct(
        self, space: AddressSpace, frames: list[RawFrame], named: list[Stack]
    ) -> list[Stack]:
        """`named` has the names of each frame, inlined calls first."""
        corrected = named[:1]
        for inner, frame, names in zip(frames, frames[1:], named[1:], strict=False):
            is_own = is_users_source(names[0]) or not (
                is_system(names[0]) or is_installed(names[0])
            )
            if frame.exact or not is_own or _is_mpi(names[0]):
                corrected.append(names)
                continue
            key = frame.pc, space.function_at(inner.pc - (not inner.exact))
            if key not in self._callers:
                self._callers[key] = self._caller(space, frame, names, key[1], corrected[-1][-1])
            corrected.append(self._callers[key])
        return corrected

    def _caller(
        self, space: AddressSpace, frame: RawFrame, names: Stack, reached: int | None, inner: Frame
    ) -> Stack:
        called = space.called_address(frame.pc)
        image, symbol = called and space.image_at(called), called and symbol_at(space, called)
        if not called or not image or not symbol or symbol.address != called:
            return names
        callee = binary_of(space, image).frames(called, exact=True)[-1]
        caller = self._on_its_line(space, frame, names[0], callee)
        has_jumped = called != reached and callee.function != inner.function
        if not has_jumped or is_system(callee) or _is_mpi(callee):
            return (caller, *names[1:])
        # The function that was called ended in a jump to another, and so has no frame.
        lines = self._lines_that_call(callee, inner)
        jumper = replace(callee, line=lines[0]) if len(lines) == 1 else _without_line(callee)
        return (jumper, caller, *names[1:])

    def _on_its_line(
        self, space: AddressSpace, frame: RawFrame, caller: Frame, callee: Frame
    ) -> Frame:
        """Return a Fortran frame with the first line of the statement that makes its call.

        gfortran puts a call of several lines on its last. To some calls it gives no line, and they
        then get that of the `if` or `do` above them, or one spare line of their procedure."""
        if not is_fortran(caller) or not caller.line:
            return caller
        source = self._sources.read(caller.file or "")
        outline = source.outline(caller.line) if source else None
        if not outline:
            return caller
        code, lines = outline.code, self._lines_that_call(caller, callee)
        line: int | None = _start_of_statement(code, caller.line)
        if _is_spare_line(code, caller.line):
            line = lines[0] if len(lines) == 1 else _line_by_order(space, frame, code, lines, 2)
        elif line not in lines and _OPENS_BLOCK.match(code[(line or 1) - 1]):
            line = _line_by_order(space, frame, code, lines, 1)
        if line not in lines or line == caller.line:
            return caller
        log.debug("%s is called on line %d, and not %d", callee.function, line, caller.line)
        self.corrected[caller] = replace(caller, line=line)
        return self.corrected[caller]

    def _lines_that_call(self, caller: Frame, callee: Frame) -> list[int]:
        """In the function that holds the caller's line. A file that has changed gives none."""
        source = is_users_source(caller) and self._sources.read(caller.file or "")
        if not source or not callee.function or source.changed > _built(caller) + CLOCK_SLACK:
            return []
        outline = source.outline(caller.line or 0)
        if not outline:
            return []
        call, lines = _call_of(callee), range(outline.first + 1, outline.last + 1)
        return [line for line in lines if call.search(outline.code[line - 1])]


def _call_of(callee: Frame) -> re.Pattern[str]:
    name = mpi_function(callee.function) or (callee.function or "").rpartition(":")[2].rstrip("_")
    return re.compile(rf"\b{re.escape(name)}\s*(\(|&|$)", re.IGNORECASE)


def _is_spare_line(code: list[str], line: int) -> bool:
    """Say whether a line makes no call, or is the last before `contains`."""
    following = next(filter(str.strip, code[line:]), "")
    return bool(_MAKES_NO_CALL.match(code[line - 1])) or following.strip() == "contains"


def _line_by_order(
    space: AddressSpace, frame: RawFrame, code: list[str], lines: list[int], runs: int
) -> int | None:
    """Return that of `lines` which makes a frame's call, by the machine code before the call.

    It goes back over some `runs` of code with one line each, and counts the calls of the same
    function in them. The earliest of those runs has a line that can be trusted."""
    assert frame.image
    binary, called = binary_of(space, frame.image), space.called_address(frame.pc)
    start = max(space.function_at(frame.pc - 1) or 0, frame.pc - BYTES_BACK)
    addresses = range(frame.pc - 1, start, -1) if lines else ()
    by_line = groupby(addresses, lambda address: binary.frames(address, exact=True)[0].line)
    found = [(line, list(run)) for line, run in islice(by_line, runs)]
    if not found or not (trusted := found[-1][0]) or trusted > len(code):
        return None
    if _is_spare_line(code, trusted):
        if start == frame.pc - BYTES_BACK:
            return None
        trusted = 1  # the procedure begins with the call
    earlier = sum(space.called_address(address) == called for _, run in found for address in run)
    later = [line for line in lines if line >= _start_of_statement(code, trusted)]
    return later[earlier] if earlier < len(later) else None


def _start_of_statement(text: list[str], line: int) -> int:
    while line > 1 and (
        re.search(r"&\s*(!.*)?$", text[line - 2]) or re.match(r" {5}[^ 0a-z]", text[line - 1])
    ):
        line -= 1
    return line


def _built(frame: Frame) -> float:
    with Attempt(f"find when {frame.module} was built", OSError):
        return os.stat(frame.module or "").st_mtime
    return 0


def _without_line(frame: Frame) -> Frame:
    return replace(frame, file=None, line=None)


def _is_mpi(frame: Frame) -> bool:
    is_entry = not frame.file and mpi_function(frame.function) is not None
    return is_entry or is_core_library(frame.module) or is_binding_library(frame.module)
