"""Reading a source file that debug information or an interpreter names."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hangscope.model.verbose import Attempt, log

from ..deadline import within
from . import c_family, fortran, python
from .outline import NotUnderstood, Outline

MAX_BYTES = 2 << 20
READ_SECONDS = 1
CLOCK_SLACK = 2  # seconds by which the times of a source and its program may be off
# No file with another ending is opened, whatever names it.
_LANGUAGES: dict[str, Callable[[str, int], Outline]] = {
    r"\.(c|cc|cpp|cxx|c\+\+|cu|hip|h|hh|hpp|hxx|[it]pp|inl)$": c_family.outline_of,
    r"\.f(90|95|03|08|18)$": fortran.outline_of,
    r"\.(f|for|f77|ftn)$": partial(fortran.outline_of, is_fixed_form=True),
    r"\.py$": python.outline_of,
}


@dataclass(eq=False)
class SourceFile:
    path: str
    text: str
    changed: float  # seconds since the epoch

    @property
    def language(self) -> str:
        ending = self.path.lower().rpartition(".")[2]
        return "python" if ending == "py" else "fortran" if ending.startswith("f") else "c"

    def outline(self, line: int) -> Outline | None:
        """Return the outline of the function that holds a line, if its code can be followed."""
        read = _reader_of(self.path)
        with Attempt(f"follow the code around {self.path}:{line}", NotUnderstood):
            return read(self.text, line) if read else None
        return None


class SourceFiles:
    """Reads each file once. After one read has blocked, it tries no other."""

    def __init__(self) -> None:
        self._files: dict[str, SourceFile | None] = {}
        self._has_blocked = False

    def read(self, path: str, places: Sequence[str] = ()) -> SourceFile | None:
        """Return the source file `path`, from the first of `places` that exists, or from itself."""
        if path not in self._files and _reader_of(path) and not self._has_blocked:
            found = within(READ_SECONDS, lambda: _read(path, places))
            if isinstance(found, Exception):
                log.debug("could not read the source %s: %s", path, found)
                self._has_blocked = isinstance(found, TimeoutError)
            self._files[path] = None if isinstance(found, Exception) else found
        return self._files.get(path)


def is_source_path(path: str) -> bool:
    """Return whether a path has the ending of a language whose source is read."""
    return _reader_of(path) is not None


def _reader_of(path: str) -> Callable[[str, int], Outline] | None:
    return next((read for end, read in _LANGUAGES.items() if re.search(end, path.lower())), None)


def _read(path: str, places: Sequence[str]) -> SourceFile:
    seen = next(filter(os.path.exists, places), path)
    status = os.stat(seen)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        raise OSError(f"it is no plain file of up to {MAX_BYTES >> 20} MiB")
    with open(seen, encoding="utf-8-sig", errors="replace") as file:
        return SourceFile(path, file.read(MAX_BYTES), status.st_mtime)
