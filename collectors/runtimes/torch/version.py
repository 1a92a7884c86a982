"""Whether a process uses PyTorch, and which version."""

import os
import re
from collections.abc import Sequence

from hangscope.model.capture import Library
from hangscope.model.verbose import Attempt

from ...target.interface import Mapping, OpenFile


def find_library(code: Sequence[Mapping], open_file: OpenFile) -> Library | None:
    path = next((mapping.path for mapping in code if "/libtorch_cpu.so" in mapping.path), None)
    return Library("PyTorch", _version(path, open_file), path) if path else None


def _version(library: str, open_file: OpenFile) -> str | None:
    package = os.path.dirname(os.path.dirname(library))
    with (
        Attempt("read PyTorch's version", OSError),
        open(open_file(f"{package}/version.py"), errors="replace") as file,
    ):
        version = re.search(r"^__version__ = ['\"]([\w.+]+)", file.read(), re.MULTILINE)
        return version[1] if version else None
    return None
