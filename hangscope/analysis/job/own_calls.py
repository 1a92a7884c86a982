"""The program's own frames in a stack, and the library function that they called."""

import re
from typing import NamedTuple

from hangscope.analysis.libraries.known import KnownLibrary, library_of
from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.user_code import is_installed, module_name

_PACKAGE = re.compile(r".*/(?:site|dist)-packages/(\w+)")
_DECORATOR = re.compile(r"(^|\.)(_(?!_)\w*|wrap\w*|inner|decorat\w*|<\w+>)$")
_SPECIAL_METHOD = re.compile(r"\.?__\w+__$")
_SHARED_LIBRARY = re.compile(r"lib(?!python)")


class Via(NamedTuple):
    """The call that the user wrote, where that is not to the runtime itself."""

    name: str
    library: KnownLibrary | None

    @property
    def is_point_to_point(self) -> bool:
        """Whether its name says that it passes one message, as a wrapper of MPI_Recv does."""
        return bool(re.search(r"(?i)send|rec(ei)?v|probe|wait(_?(all|any|some))?$", self.name))


def native_path(programs: Stack) -> Stack:
    """Of the frames outside the system and the runtimes, those that are most surely the user's."""
    applications = _outside_libraries(programs)
    own = tuple(frame for frame in applications if not is_installed(frame))
    with_source = {frame.module for frame in own if frame.line}
    sourced = tuple(frame for frame in own if frame.module in with_source)
    return sourced or own or applications or programs


def native_via(programs: Stack, location: Frame) -> Via | None:
    """`programs` are innermost first, and hold `location`."""
    inner = programs[: programs.index(location)]
    if not inner or not inner[-1].function:
        return None
    library = library_of(inner[-1])
    is_separate = library or inner[-1].module != location.module
    return Via(_spelled(inner[-1].function), library) if is_separate else None


def script_via(inner_scripts: Stack, programs: Stack) -> Via | None:
    """From the installed Python frames that a script called, or else from the native ones."""
    if inner_scripts:
        entry = inner_scripts[-1]
        package = _PACKAGE.match(entry.file or "")
        its_own = [f for f in reversed(inner_scripts) if package and package[0] in (f.file or "")]
        names = [f.function or "" for f in its_own if not _DECORATOR.search(f.function or "")]
        if not package or not names:
            return None
        # `with` calls __exit__, which says less than the close that it calls.
        name = names[1] if names[0].endswith("__exit__") and names[1:] else names[0]
        return Via(f"{package[1]}.{_SPECIAL_METHOD.sub('', name)}".rstrip("."), library_of(entry))
    evaluating = (at for at, f in enumerate(programs) if "PyEval_Eval" in (f.function or ""))
    below = programs[: next(evaluating, 0)]
    in_library = (frame for frame in reversed(below) if _SHARED_LIBRARY.match(module_name(frame)))
    first = next(in_library, None)
    return Via(_spelled(first.function), library_of(first)) if first and first.function else None


def _outside_libraries(programs: Stack) -> Stack:
    kept: list[Frame] = []
    caller: Frame | None = None  # the library frame nearest outside
    for frame in reversed(programs):
        # In a library that is linked in, only the entry is known by its name.
        is_linked_in = caller and not frame.file and frame.module == caller.module
        if library_of(frame):
            caller = frame
        elif not is_linked_in:
            kept.append(frame)
    return tuple(reversed(kept))


def _spelled(function: str) -> str:
    """Without Fortran's underscore and C++'s template arguments."""
    return re.sub(r"<.*>", "", function).rstrip("_").rpartition(" ")[2]
