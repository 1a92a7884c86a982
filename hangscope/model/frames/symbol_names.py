"""The names of functions as their source spells them."""

import re
from collections.abc import Callable
from functools import cache

from hangscope.model.verbose import Attempt

MAX_NAME_LENGTH = 300
_COMPILER_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|localalias)(\.\d+)?)+$|@.*")
_FORTRAN_MODULE = re.compile(r"__(\w+)_MOD_(\w+)|(\w+)_mp_(\w+)_")
_PARAMETERS = re.compile(r"(?<=[\w>])\((?:[^()]|\([^()]*\))*\)( const)?( \[clone [^]]*\])*$")


def readable_name(symbol: str) -> str:
    """Return the source name of a C++ or Fortran symbol, without the compiler's suffixes."""
    name = _COMPILER_SUFFIX.sub("", printable(symbol))
    if fortran := _FORTRAN_MODULE.fullmatch(name):
        return "::".join(filter(None, fortran.groups()))
    if name.startswith("_Z"):
        import cxxfilt  # whose import runs ldconfig

        with Attempt(f"demangle {name}", cxxfilt.Error, OSError):
            name = _demangler()(name)
    # Parameter lists make a screenful of each frame.
    return _PARAMETERS.sub("", name)[:MAX_NAME_LENGTH]


def printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


@cache
def _demangler() -> Callable[[str], str]:
    import cxxfilt

    demangle: Callable[[str], str] = cxxfilt.Demangler("libc.so.6", "libstdc++.so.6").demangle
    return demangle
