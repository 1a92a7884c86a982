"""Which shared pages change. Messages between the ranks of a node leave no other trace."""

import contextlib
import os
import re
import zlib
from collections import defaultdict

from hangscope.model.verbose import Attempt

from ..target import procfs
from ..target.interface import Mapping
from ..target.procfs import PAGE, resident_runs

MAX_BYTES = 1 << 30
MAX_MAPPING_BYTES = 64 << 30
MAX_CHANGED_PAGES = 512

Page = tuple[str, int]  # a file, and a page number in it
View = tuple[int, Mapping]  # a pid, and where it maps the file


class SharedMemory:
    """Reads only pages that are resident, in memory filesystems: others would be allocated, or
    belong to a device or to a mount that may be dead."""

    def __init__(self, mappings: dict[int, list[Mapping]]) -> None:
        self._views: dict[str, list[View]] = defaultdict(list)
        for pid, found in mappings.items():
            devices = _memory_devices(pid)
            for mapping in found:
                if _is_shared_memory(mapping, devices):
                    self._views[mapping.file].append((pid, mapping))
        self._before = self._checksums()

    def activity(self) -> list[tuple[int, ...]]:
        """For the pages that have changed, the distinct sets of pids that have them mapped in."""
        changed = [page for page, now in self._checksums().items() if self._before.get(page) != now]
        step = len(changed) // MAX_CHANGED_PAGES + 1
        users: dict[Page, set[int]] = {page: set() for page in changed[::step]}
        for pid, views in self._by_process().items():
            with (
                Attempt(f"see the shared pages of pid {pid}", OSError),
                open(f"/proc/{pid}/pagemap", "rb", 0) as pagemap,
            ):
                for (file, number), pids in users.items():
                    for mapping in views.get(file, ()):
                        address = mapping.start + number * PAGE - mapping.offset
                        if mapping.start <= address < mapping.end and any(
                            resident_runs(pagemap.fileno(), address, address + PAGE)
                        ):
                            pids.add(pid)
        return sorted({tuple(sorted(pids)) for pids in users.values() if pids})

    def digests(self) -> dict[int, int]:
        """For each process, one number for the first state of all that it shares with another."""
        by_file: dict[str, int] = defaultdict(int)
        for (file, number), checksum in self._before.items():
            by_file[file] += hash((number, checksum))
        digests: dict[int, int] = defaultdict(int)
        for file, views in self._views.items():
            if len(pids := {pid for pid, _ in views}) > 1:
                for pid in pids:
                    digests[pid] = hash((digests[pid], by_file[file]))
        return digests

    def _by_process(self) -> dict[int, dict[str, list[Mapping]]]:
        processes: dict[int, dict[str, list[Mapping]]] = defaultdict(dict)
        for file, views in self._views.items():
            for pid, mapping in views:
                processes[pid].setdefault(file, []).append(mapping)
        return processes

    def _checksums(self) -> dict[Page, int]:
        sums: dict[Page, int] = {}
        processes = self._by_process()
        for pid, views in processes.items():
            with (
                Attempt(
                    f"read the shared pages of pid {pid}", FileNotFoundError, ProcessLookupError
                ),
                open(f"/proc/{pid}/pagemap", "rb", 0) as pagemap,
                open(f"/proc/{pid}/mem", "rb", 0) as memory,
            ):
                # Each process gets a share, or one large window would use up the budget.
                limit = len(sums) + MAX_BYTES // PAGE // len(processes)
                mappings = [mapping for found in views.values() for mapping in found]
                for mapping in sorted(mappings, key=lambda m: m.end - m.start):
                    _add_checksums(sums, limit, mapping, pagemap.fileno(), memory.fileno())
        return sums


def _add_checksums(
    sums: dict[Page, int], limit: int, mapping: Mapping, pagemap: int, memory: int
) -> None:
    for start, end in resident_runs(pagemap, mapping.start, mapping.end):
        for address in range(start, end, PAGE):
            page = mapping.file, (address - mapping.start + mapping.offset) // PAGE
            if len(sums) >= limit:
                return
            if page not in sums:
                with contextlib.suppress(OSError):  # unmapped since, and too many to log
                    sums[page] = zlib.crc32(os.pread(memory, PAGE, address))


def _memory_devices(pid: int) -> set[str]:
    rows = re.findall(
        r"^\d+ \d+ (\d+):(\d+) .* - (?:tmpfs|hugetlbfs) ",
        procfs.read(f"/proc/{pid}/mountinfo"),
        re.MULTILINE,
    )
    return {f"{int(major):02x}:{int(minor):02x}" for major, minor in rows}


def _is_shared_memory(mapping: Mapping, devices: set[str]) -> bool:
    if mapping.permissions != "rw-s" or mapping.end - mapping.start > MAX_MAPPING_BYTES:
        return False
    if mapping.path.startswith(("/SYSV", "/memfd:", "/dev/zero", "/dev/shm/")):
        return True
    return mapping.file.partition(" ")[0] in devices and not mapping.path.startswith("/dev/")
