"""Finds whether a process uses PyTorch, and which version."""

import os
import re
from collections.abc import Sequence

from hangscope.model.capture import Library
from hangscope.model.verbose import Attempt

from ...target.interface import Mapping, OpenFile


def find_library(code: Sequence[Mapping], open_file: OpenFile) -> Library | None:
    path = next((mapping.path for mapping in code if "/libtorch_cpu.so" in mapping.path), None)
    if not path:
        return None
    # Conda keeps the libraries outside the package, but not its extension module.
    packages = (os.path.dirname(m.path) for m in code if "/torch/_C." in m.path)
    package = next(packages, os.path.dirname(os.path.dirname(path)))
    return Library("PyTorch", _version(package, open_file), path)


def _version(package: str, open_file: OpenFile) -> str | None:
    with (
        Attempt("read PyTorch's version", OSError),
        open(open_file(f"{package}/version.py"), errors="replace") as file,
    ):
        version = re.search(r"^__version__ = ['\"]([\w.+]+)", file.read(), re.MULTILINE)
        return version[1] if version else None
    return None
