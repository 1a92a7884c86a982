"""The runtimes that are read, and what is asked of them all."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from hangscope.model.capture import Library, Node, Process
from hangscope.model.recording.tables import Tables

from ..target.interface import Mapping, OpenFile
from .answers import Answers
from .asyncio import ASYNCIO
from .dask import DASK
from .interface import InterpreterReader
from .jax import JAX
from .mpi import MPI
from .openmp import OPENMP
from .pools import POOLS
from .python import PYTHON
from .shmem import SHMEM
from .torch import TORCH
from .zeromq import ZEROMQ

# Where two recognise a library or a call, the first counts.
RUNTIMES = (SHMEM, MPI, TORCH, JAX, OPENMP, PYTHON, ASYNCIO, POOLS, DASK, ZEROMQ)
QUESTIONS = {runtime.name: runtime.question for runtime in RUNTIMES if runtime.question}

_FABRIC = re.compile(r"lib(\w+)-fi\.so|lib(ucp|psm2|nccl|hcoll)\.so|mca_((?:pml|mtl)_\w+)\.so")


def find_library(mappings: Sequence[Mapping], open_file: OpenFile) -> Library | None:
    """Return the library through which a process communicates, with its network plug-ins."""
    code = [m for m in mappings if "x" in m.permissions and m.path.startswith("/")]
    for runtime in RUNTIMES:
        if runtime.find_library and (library := runtime.find_library(code, open_file)):
            return replace(library, fabric=_fabric_plugins(code))
    return None


def find_interpreter(mappings: Sequence[Mapping]) -> InterpreterReader | None:
    readers = (runtime.interpreter for runtime in RUNTIMES if runtime.interpreter)
    return next((reader for reader in readers if reader.runs_in(mappings)), None)


def read_source(process: Process, node: Node) -> None:
    """Let each runtime add what an interpreted program's source says. It may block."""
    for runtime in RUNTIMES:
        if runtime.read_source:
            runtime.read_source(process, node)


def record_answers(process: Process, answers: Answers, tables: Tables) -> None:
    """Let each runtime record its part of what a process's interpreter answered."""
    for runtime in RUNTIMES:
        if runtime.record_answers:
            runtime.record_answers(process, answers, tables)
    for name, question in QUESTIONS.items():
        question.record(process, tables.node, dict(answers.libraries).get(name))


def libraries_to_ask(process: Process, node: Node) -> tuple[str, ...]:
    """Return the names of the runtimes whose questions apply to a process."""
    return tuple(name for name, question in QUESTIONS.items() if question.applies(process, node))


def is_needed_at_work(process: Process, node: Node) -> bool:
    """Return whether some runtime needs the process's answer even if none of its threads waits."""
    return any(q.is_needed_at_work and q.applies(process, node) for q in QUESTIONS.values())


def read_node(tables: Tables) -> None:
    """Let each runtime read what belongs to the whole node."""
    for runtime in RUNTIMES:
        if runtime.read_node:
            runtime.read_node(tables)


def _fabric_plugins(code: Sequence[Mapping]) -> tuple[str, ...]:
    matches = (_FABRIC.match(os.path.basename(mapping.path)) for mapping in code)
    return tuple(sorted({match[match.lastindex or 0] for match in matches if match}))
