"""Reading a live process's memory, and only where a read has no effect on it."""

import bisect
import os
from functools import cached_property

from . import procfs
from .interface import Mapping
from .procfs import PAGE
from .still_copy import StillCopy

MAX_COPIED_MAPPING = 1 << 30  # merely listing the pages of a vast one would take long
_MEMORY_UNDER_DEV = ("/dev/shm/", "/dev/zero")
_KERNEL_PAGES = ("[vvar", "anon_inode")


class LiveMemory:
    """Raises OSError if the memory is closed to us."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._file = open(f"/proc/{pid}/mem", "rb", buffering=0)  # noqa: SIM115
        self.maps = procfs.read(f"/proc/{pid}/maps")
        self._copy: StillCopy | None = None

    def keep_present_state(self) -> None:
        """From now on, reads of the process's own writable memory give what it holds now."""
        self._copy = None
        own = (m for m in self.mappings if m.permissions == "rw-p" and not is_device(m))
        small = (m for m in own if m.end - m.start <= MAX_COPIED_MAPPING)
        self._copy = StillCopy((self.resident_runs(m.start, m.end) for m in small), self._read)

    def keep_only_stacks(self) -> None:
        """Forgets the mappings that can be neither a stack nor a device, which are most of them."""
        self.mappings = [m for m in self.mappings if "w" in m.permissions or is_device(m)]
        self._ends, self.maps = [mapping.end for mapping in self.mappings], ""

    def close(self) -> None:
        self._file.close()

    @cached_property
    def mappings(self) -> list[Mapping]:
        return procfs.parse_mappings(self.maps)

    @cached_property
    def _ends(self) -> list[int]:
        return [mapping.end for mapping in self.mappings]

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect.bisect(self._ends, address)
        is_mapped = index < len(self._ends) and self.mappings[index].start <= address
        return self.mappings[index] if is_mapped else None

    def mappings_between(self, start: int, end: int) -> list[Mapping]:
        following = self.mappings[bisect.bisect(self._ends, start) :]
        return following[: bisect.bisect_left(following, end, key=lambda m: m.start)]

    def read(self, address: int, size: int) -> bytes:
        """The result is short or empty where the object that lies at the address ends."""
        mapping = self.mapping_at(address)
        if not mapping or size <= 0:
            return b""
        runs = self.harmless_runs(mapping, address, min(address + size, mapping.end))
        if not runs or runs[0][0] > address:
            return b""
        data = self._read(address, runs[0][1] - address)
        if len(data) < size and address + len(data) == mapping.end:
            following = self.mapping_at(mapping.end)
            if following and _continues(mapping, following):
                return data + self.read(mapping.end, size - len(data))
        return data

    def read_around(self, address: int, below: int, above: int) -> tuple[int, bytes]:
        """Returns the start and the bytes of a range, cut to the one mapping around an address."""
        mapping = self.mapping_at(address)
        if not mapping:
            return address, b""
        start = max(mapping.start, address - below)
        return start, self.read(start, min(mapping.end, address + above) - start)

    def harmless_runs(self, mapping: Mapping, start: int, end: int) -> list[tuple[int, int]]:
        # Reading a device's page could act on it, and reading a shared one would allocate it.
        if is_device(mapping) or "r" not in mapping.permissions:
            return []
        if "s" not in mapping.permissions:
            return [(start, end)]
        return self.resident_runs(start, end)

    def resident_runs(self, start: int, end: int) -> list[tuple[int, int]]:
        try:
            with open(f"/proc/{self._pid}/pagemap", "rb", buffering=0) as pagemap:
                runs = list(procfs.resident_runs(pagemap.fileno(), start, end + PAGE - 1))
        except OSError:
            return []
        return [(max(low, start), min(high, end)) for low, high in runs]

    def _read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._file.fileno(), size, address)
        except (OSError, OverflowError):
            return b""
        return self._copy.laid_over(address, data) if self._copy else data


def is_device(mapping: Mapping) -> bool:
    is_under_dev = mapping.path.startswith("/dev/")
    is_memory = mapping.path.startswith(_MEMORY_UNDER_DEV)
    return (is_under_dev and not is_memory) or mapping.path.startswith(_KERNEL_PAGES)


def _continues(mapping: Mapping, following: Mapping) -> bool:
    """Tells whether one object can lie across both: a file's segments, its bss, or a split heap."""
    is_plain_memory = "p" in following.permissions and not following.path.startswith("/")
    return is_plain_memory or following.file == mapping.file
