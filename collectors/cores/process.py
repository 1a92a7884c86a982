"""A core file as a Target. What the core leaves out of programs and libraries is read from them."""

import bisect
import errno
import os
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, takewhile
from typing import TypeVar

from hangscope.model.proctext import RawSyscall
from hangscope.model.verbose import Attempt

from ..arch.registry import HOST
from ..target.elf import PAGE_BYTES, with_plain_unwind_table
from ..target.interface import RED_ZONE, STACK_BYTES, LoadedFile, Mapping, Snapshot
from .notes import MappedFile, Segment, read_notes

AT_PLATFORM, AT_EXECFN, AT_SYSINFO_EHDR = 15, 31, 33
MAX_STRINGS_BYTES = 4 << 20
_ELF = b"\x7fELF"
_VARIABLE = re.compile(r"(\w+)=(.*)", re.DOTALL)
_LOCALE = re.compile(r".*/(LC_[A-Z]+|locale-archive)")
_SHARED = ("/dev/shm/", "/SYSV", "/memfd:", "/dev/zero")
Span = TypeVar("Span", Segment, MappedFile)


class CoreProcess:
    """A core file as a Target. `programs` are tried before the files that the core names."""

    def __init__(self, path: str, programs: Sequence[str]) -> None:
        self._core = open(path, "rb")  # noqa: SIM115
        self.notes = read_notes(self._core)
        self.architecture, self.main_thread = HOST, self.notes.pid
        self.missing: list[str] = []  # the paths of programs and libraries, as are the next
        self.different: list[str] = []
        self.found: dict[str, str] = {}  # where each of the rest lies here
        self._descriptors: dict[str, int] = {}
        self._loaded: list[LoadedFile] = []
        for name, run in groupby(self.notes.files, key=lambda file: file.path):
            parts = list(run)
            beside = os.path.join(os.path.dirname(path), os.path.basename(name))
            self._load(parts, [*programs, name.removesuffix(" (deleted)"), beside])
        if vdso := _span_at(self.notes.segments, self.notes.auxiliary.get(AT_SYSINFO_EHDR, 0)):
            identity = str(zlib.crc32(self._saved(vdso.start, vdso.saved)))
            self._loaded.append(LoadedFile("[vdso]", identity, vdso.start, vdso.end))

    def close(self) -> None:
        self._core.close()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            at, left = address + len(data), size - len(data)
            if not (part := self._saved(at, left) or self._from_file(at, left)):
                break
            data += part
        return data

    def mappings(self) -> list[Mapping]:
        return self._mappings

    @cached_property
    def _mappings(self) -> list[Mapping]:
        files = {file.start: file for file in self.notes.files}
        identities = {loaded.path: loaded.file for loaded in self._loaded}
        # gcore leaves out the segments that the files hold, and with them their permissions.
        segments = {s.start: Segment(s.start, s.end, "r-xp", 0, 0) for s in files.values()}
        segments |= {segment.start: segment for segment in self.notes.segments}
        mappings = []
        for start, end, permissions, _, _ in sorted(segments.values()):
            _, _, offset, path = files.get(start, MappedFile(start, end, 0, ""))
            permissions = "rw-s" if path.startswith(_SHARED) else permissions
            identity = identities.get(path, path)
            mappings.append(Mapping(start, end, permissions, offset, identity, path))
        return mappings

    def loaded_files(self) -> list[LoadedFile]:
        return sorted(self._loaded, key=lambda file: file.start)

    def harmless_runs(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, int]]:
        return [(start, end)] if "r" in mapping.permissions and self.read(start, 1) else []

    def borrowed_pages(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, bytes]]:
        return []

    def open_file(self, path: str) -> int:
        if path not in self.found:
            raise OSError(errno.ENOENT, "the file that the core names was not found", path)
        return with_plain_unwind_table(os.open(self.found[path], os.O_RDONLY))

    def snapshot(self, tid: int) -> Snapshot:
        registers = self.notes.threads[tid]
        start = registers[HOST.sp] - RED_ZONE
        syscall = HOST.syscall_in(registers, self.read)
        return Snapshot(registers, start, self.read(start, STACK_BYTES), syscall)

    def asleep_in(self, tid: int) -> RawSyscall | None:
        return HOST.syscall_in(self.notes.threads[tid], self.read)

    def thread_pointer(self, tid: int) -> int | None:
        return self.notes.threads[tid].get("fs_base")

    def is_stopped(self, tid: int) -> bool:
        return True

    @property
    def is_cut_short(self) -> bool:
        size = os.fstat(self._core.fileno()).st_size
        return any(s.saved and s.offset + s.saved > size for s in self.notes.segments)

    @property
    def lacks_shared_memory(self) -> bool:
        shared = (file for file in self.notes.files if file.path.startswith(_SHARED))
        return not all(self._saved(file.start, 1) for file in shared)

    def command_and_environment(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """Return the process's command and environment, which the kernel put at the top of its
        stack."""
        start, end = (self.notes.auxiliary.get(key, 0) for key in (AT_PLATFORM, AT_EXECFN))
        data = self.read(start, min(end - start, MAX_STRINGS_BYTES))
        # Sixteen random bytes and some padding may lie among them, before the command.
        words = [word for word in data.decode(errors="replace").split("\0")[1:] if word]
        variables = (_VARIABLE.fullmatch(word) for word in words)
        command = takewhile(lambda word: not _VARIABLE.fullmatch(word), words)
        return tuple(command), {found[1]: found[2] for found in variables if found}

    def _load(self, parts: list[MappedFile], candidates: list[str]) -> None:
        """Load the candidate file that matches a mapped program or library.

        A core holds the first page of each program and library, which has its build id."""
        first, path = parts[0], parts[0].path
        page = self._saved(first.start, PAGE_BYTES)
        is_code = page.startswith(_ELF) if page else len(parts) > 1
        # libc's tables of characters, without which none of its parsing can be emulated.
        if _LOCALE.fullmatch(path) and os.path.isfile(path) and path not in self._descriptors:
            with Attempt(f"open {path}", OSError):
                self._descriptors[path] = os.open(path, os.O_RDONLY)
        if first.offset or not is_code or path.startswith(_SHARED) or _LOCALE.fullmatch(path):
            return
        name = os.path.basename(path.removesuffix(" (deleted)"))
        pages = {found: _first_page(found) for found in candidates}
        named = [found for found in pages if os.path.basename(found) == name and pages[found]]
        matching = [found for found in pages if pages[found] == page] if page else named
        if not matching:
            (self.different if named else self.missing).append(path)
        elif path not in self.found:
            self.found[path] = matching[0]
            self._descriptors[path] = os.open(matching[0], os.O_RDONLY)
        self._loaded.append(LoadedFile(path, str(zlib.crc32(page)), first.start, parts[-1].end))

    def _saved(self, address: int, size: int) -> bytes:
        segment = _span_at(self.notes.segments, address)
        left = segment.start + segment.saved - address if segment else 0
        if not segment or left <= 0:
            return b""
        offset = segment.offset + address - segment.start
        return os.pread(self._core.fileno(), min(size, left), offset)

    def _from_file(self, address: int, size: int) -> bytes:
        file = _span_at(self.notes.files, address)
        if not file or file.path not in self._descriptors:
            return b""
        size, offset = min(size, file.end - address), file.offset + address - file.start
        return os.pread(self._descriptors[file.path], size, offset).ljust(size, b"\0")


def _span_at(spans: list[Span], address: int) -> Span | None:
    index = bisect.bisect(spans, address, key=lambda span: span.start) - 1
    return spans[index] if index >= 0 and address < spans[index].end else None


def _first_page(path: str) -> bytes:
    """Return the first page of a program or library, and no bytes of any other kind of file."""
    if os.path.isfile(path):
        with Attempt(f"open {path}", OSError), open(path, "rb") as file:
            page = file.read(PAGE_BYTES)
            return page if page.startswith(_ELF) else b""
    return b""
