"""Which MPI library a process uses."""

import mmap
import os
import re
from collections.abc import Sequence

from hangscope.model.capture import Library
from hangscope.model.mpi_names import is_core_library

from ...target import procfs
from ...target.elf import sections_of
from ...target.procfs import Mapping

# Derived libraries keep their ancestor's strings, so they come first.
VENDORS = (
    ("Intel MPI", b"Intel(R) MPI Library", rb"\0(20[12]\d\.\d+(?:\.\d+)?)\0"),
    ("Open MPI", b"Open MPI v", rb"\0([1-9]\.\d{1,2}\.\d{1,2}(?:(?:a|b|rc)\d+)?)\0"),
    ("Cray MPICH", b"CRAY MPICH version", rb"CRAY MPICH version (\d[\w.]*)"),
    ("MVAPICH", b"MVAPICH", rb"\0([1-9]\.\d{1,2}(?:\.\d{1,2})?(?:(?:a|b|rc)\d*)?)\0"),
    ("MPICH", b"MPICH Version", rb"\0([3-9]\.\d(?:\.\d{1,2})?(?:(?:a|b|rc)\d+)?)\0"),
)
FABRIC = re.compile(r"lib(\w+)-fi\.so|lib(ucp|psm2|nccl|hcoll)\.so|mca_((?:pml|mtl)_\w+)\.so")
NOT_MPI_PROGRAMS = ("/bin/", "/usr/bin/", "/usr/sbin/")

_by_file: dict[str, tuple[str, str | None] | None] = {}


def find_library(pid: int, mappings: Sequence[Mapping]) -> Library | None:
    code = [m for m in mappings if "x" in m.permissions and m.path.startswith("/")]
    names = (FABRIC.match(os.path.basename(mapping.path)) for mapping in code)
    fabric = tuple(sorted({name[name.lastindex or 0] for name in names if name}))
    if torch := next((m for m in code if "/libtorch_cpu.so" in m.path), None):
        fallback = Library("PyTorch", _torch_version(pid, torch), torch.path, fabric)
    else:
        fallback = None
    if core := next((m for m in code if is_core_library(m.path)), None):
        found = _identify(f"/proc/{pid}/root{core.path}", core.file)
        return Library(*(found or ("MPI", None)), core.path, fabric)
    may_be_linked_in = code and not fallback and not code[0].path.startswith(NOT_MPI_PROGRAMS)
    if may_be_linked_in and (found := _identify(f"/proc/{pid}/exe", code[0].file)):
        return Library(*found, code[0].path, fabric)
    return fallback


def _identify(path: str, file_id: str) -> tuple[str, str | None] | None:
    if file_id not in _by_file:
        try:
            with open(path, "rb") as file:
                _by_file[file_id] = _vendor_and_version(file.fileno())
        except (OSError, ValueError):
            return None
    return _by_file[file_id]


def _vendor_and_version(fd: int) -> tuple[str, str | None] | None:
    constants = [(s.start, s.end) for s in sections_of(fd) if s.name == b".rodata"]
    with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as image:
        for start, end in constants:
            for vendor, marker, pattern in VENDORS:
                if image.find(marker, start, end) >= 0:
                    versions = set(re.compile(pattern).findall(image, start, end))
                    exact = {version for version in versions if version.count(b".") == 2}
                    versions = exact or versions
                    return vendor, versions.pop().decode() if len(versions) == 1 else None
    return None


def _torch_version(pid: int, library: Mapping) -> str | None:
    package = os.path.dirname(os.path.dirname(library.path))
    text = procfs.read(f"/proc/{pid}/root{package}/version.py")
    version = re.search(r"^__version__ = ['\"]([\w.+]+)", text, re.MULTILINE)
    return version[1] if version else None
