"""What a core file's headers and notes say: its memory, its threads and its mapped files."""

import os
import struct
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from ..arch.record import Registers
from ..arch.registry import HOST

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
_STATUS = struct.Struct("<12xh18xi76x")  # of NT_PRSTATUS: the signal and the tid; registers follow


class Segment(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int  # in the core
    saved: int  # how many of its bytes the core holds


class MappedFile(NamedTuple):
    start: int
    end: int
    offset: int  # in that file
    path: str


@dataclass
class CoreNotes:
    pid: int = 0
    name: str = ""
    signal: int = 0
    segments: list[Segment] = field(default_factory=list)  # in order of address, as are the files
    files: list[MappedFile] = field(default_factory=list)
    threads: dict[int, Registers] = field(default_factory=dict)
    auxiliary: dict[int, int] = field(default_factory=dict)  # what the kernel told the new process


def read_notes(file: BinaryIO) -> CoreNotes:
    """Read a core's notes. Raise ValueError for another CPU's, or pyelftools' errors for damage."""
    elf, core = ELFFile(file), CoreNotes()
    if (machine := _MACHINES.get(elf["e_machine"], elf["e_machine"])) != HOST.name:
        raise ValueError(f"it is of a {machine} process, and this machine is {HOST.name}")
    for segment in elf.iter_segments():
        if segment["p_type"] == "PT_LOAD":
            core.segments.append(_segment(segment))
        elif segment["p_type"] == "PT_NOTE":
            for note in segment.iter_notes():
                _add_note(core, note)
    if not core.threads:
        raise ValueError("it holds no threads; it may have been cut short")
    core.pid = core.pid or next(iter(core.threads))
    core.segments.sort()
    core.files.sort()
    return core


def _segment(header: Any) -> Segment:
    flags, start = header["p_flags"], header["p_vaddr"]
    letters = (letter if flags & bit else "-" for letter, bit in zip("rwx", (4, 2, 1), strict=True))
    end = start + header["p_memsz"]
    return Segment(start, end, "".join(letters) + "p", header["p_offset"], header["p_filesz"])


def _add_note(core: CoreNotes, note: Any) -> None:
    kind, data, parsed = note["n_type"], note["n_descdata"], note["n_desc"]
    if kind == "NT_PRSTATUS":
        signal, tid = _STATUS.unpack_from(data)
        words = struct.unpack_from(f"<{len(HOST.registers)}Q", data, _STATUS.size)
        core.signal = core.signal or signal
        core.threads[tid] = dict(zip(HOST.registers, words, strict=True))
    elif kind == "NT_PRPSINFO":
        core.pid = parsed["pr_pid"]
        core.name = parsed["pr_fname"].partition(b"\0")[0].decode(errors="replace")
    elif kind == "NT_AUXV":
        core.auxiliary = dict(struct.iter_unpack("<QQ", data))
    elif kind == "NT_FILE":
        for entry, name in zip(parsed["Elf_Nt_File_Entry"], parsed["filename"], strict=True):
            offset = entry["page_offset"] * parsed["page_size"]
            start, end = entry["vm_start"], entry["vm_end"]
            core.files.append(MappedFile(start, end, offset, os.fsdecode(name)))
