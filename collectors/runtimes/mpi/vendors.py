"""Which MPI library a process uses."""

import mmap
import re
from collections.abc import Sequence

from hangscope.model.capture import Library
from hangscope.model.mpi_names import is_core_library
from hangscope.model.verbose import Attempt

from ...target.elf import sections_of
from ...target.interface import Mapping, OpenFile

# Derived libraries keep their ancestor's strings, so they come first.
VENDORS = (
    ("Intel MPI", b"Intel(R) MPI Library", rb"\0(20[12]\d\.\d+(?:\.\d+)?)\0"),
    ("Open MPI", b"Open MPI v", rb"\0([1-9]\.\d{1,2}\.\d{1,2}(?:(?:a|b|rc)\d+)?)\0"),
    ("Cray MPICH", b"CRAY MPICH version", rb"CRAY MPICH version (\d[\w.]*)"),
    ("MVAPICH", b"MVAPICH", rb"\0([1-9]\.\d{1,2}(?:\.\d{1,2})?(?:(?:a|b|rc)\d*)?)\0"),
    ("MPICH", b"MPICH Version", rb"\0([3-9]\.\d(?:\.\d{1,2})?(?:(?:a|b|rc)\d+)?)\0"),
)
NOT_MPI_PROGRAMS = ("/bin/", "/usr/bin/", "/usr/sbin/")

_by_file: dict[str, tuple[str, str | None] | None] = {}


def find_library(code: Sequence[Mapping], open_file: OpenFile) -> Library | None:
    """Return the MPI library among a process's code mappings, or the one linked into
    its program."""
    if core := next((mapping for mapping in code if is_core_library(mapping.path)), None):
        vendor, version = _identify(core, open_file) or ("MPI", None)
        return Library(vendor, version, core.path)
    may_be_linked_in = code and not code[0].path.startswith(NOT_MPI_PROGRAMS)
    if may_be_linked_in and (found := _identify(code[0], open_file)):
        return Library(*found, code[0].path)
    return None


def _identify(mapping: Mapping, open_file: OpenFile) -> tuple[str, str | None] | None:
    if mapping.file not in _by_file:
        with (
            Attempt(f"look for a vendor's name in {mapping.path}", OSError, ValueError),
            open(open_file(mapping.path), "rb") as file,
        ):
            _by_file[mapping.file] = _vendor_and_version(file.fileno())
    return _by_file.get(mapping.file)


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
