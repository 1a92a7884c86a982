"""Finds JAX in a process, and reads the process's index."""

import re
from collections.abc import Sequence
from pathlib import Path

from hangscope.model.capture import JaxState, Library, Node, Process
from hangscope.model.verbose import Attempt

from ...target.interface import Mapping, OpenFile
from ..interface import LibraryQuestion, Runtime, stacks_of


def _find_library(code: Sequence[Mapping], open_file: OpenFile) -> Library | None:
    path = next((mapping.path for mapping in code if "/jaxlib/" in mapping.path), None)
    if not path:
        return None
    with (
        Attempt("read jaxlib's version", OSError),
        open(open_file(f"{path.rpartition('/jaxlib/')[0]}/jaxlib/version.py"), "rb") as file,
    ):
        version = re.search(rb"(?m)^_(?:release_)?version\b[^=\n]*= ['\"]([\w.+]+)", file.read())
        return Library("JAX", version[1].decode() if version else None, path)
    return Library("JAX", None, path)


def _applies(process: Process, node: Node) -> bool:
    """The index never changes. The library may be another, if the job also imports PyTorch."""
    frames = (frame for thread in process.threads for frame in stacks_of(thread, node)[0])
    return not process.jax and any("/jaxlib/" in (frame.module or "") for frame in frames)


def _record(process: Process, node: Node, state: JaxState | None) -> None:
    process.jax = state or process.jax


_QUESTION = LibraryQuestion(
    "its index in JAX",
    Path(__file__).with_name("question.py"),
    "jax_process",
    JaxState | None,
    _applies,
    _record,
    is_needed_at_work=True,
)
JAX = Runtime("jax", find_library=_find_library, question=_QUESTION)
