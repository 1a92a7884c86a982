"""Loading the libraries' files, and telling whose a frame is."""

import re
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import module_name


class Advice(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Advice for a deadlock in which `some` ranks but not all, or else `every` rank, is in such a
    call.
    """

    text: tuple[str, ...]  # {call} stands for the calls that matched
    some: str | None = None
    every: str | None = None


class KnownLibrary(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A library that is built on MPI.

    Its patterns ignore letter case, and one for calls must match the whole name.
    """

    name: str
    modules: str  # the names of its shared objects
    sources: str  # the paths of its source files, for a library that is linked in or is Python
    collective: tuple[str, ...]  # the calls that every member must make
    members: str  # who those are
    advice: tuple[Advice, ...] = ()  # the first that fits is given

    def is_collective(self, call: str) -> bool:
        return is_named(call, "|".join(self.collective))


def is_named(call: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, call, re.IGNORECASE))


@cache
def known_libraries() -> list[KnownLibrary]:
    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return [msgspec.toml.decode(path.read_bytes(), type=KnownLibrary) for path in paths]


@lru_cache(maxsize=1 << 12)
def library_of(frame: Frame) -> KnownLibrary | None:
    """Return a frame's library, by its file or else, where it is linked in with no debug info, by
    the name of a collective.
    """
    for library in known_libraries():
        if re.match(library.modules, module_name(frame), re.IGNORECASE):
            return library
        if re.search(library.sources, frame.file or "", re.IGNORECASE):
            return library
    name = (frame.function or "").rstrip("_") if frame.module and not frame.file else ""
    return next((lib for lib in known_libraries() if name and lib.is_collective(name)), None)
