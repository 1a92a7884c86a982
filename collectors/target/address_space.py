"""A process's memory, read-only, and a view of it that is the same for every rank.

Each rank maps the same files at different addresses. Giving each file one common address lets
unwind tables, symbols and code analysis be loaded once a node and serve every rank.
"""

import bisect
import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from . import procfs
from .pause import ARCHITECTURE

COMMON_START, SLOT_BITS = 1 << 53, 36  # above every user address
# aarch64 signs return addresses in their top bits.
ADDRESS_MASK = (1 << 48) - 1 if ARCHITECTURE == "aarch64" else (1 << 64) - 1

_PRIVATE_FILE = re.compile(r"\n(\w+)-(\w+) ..(.)p (\w+) (\S+ \d+) +(/.*|\[vdso\])", re.ASCII)

_common_starts: dict[str, int] = {}


@dataclass
class Image:
    """An executable or library, as one process has it mapped."""

    path: str
    start: int
    end: int
    common: int = 0


class AddressSpace:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._memory = open(f"/proc/{pid}/mem", "rb", buffering=0)  # noqa: SIM115
        self._maps = procfs.read(f"/proc/{pid}/maps")
        self.images = _images(self._maps)
        self._starts = [image.start for image in self.images]
        self._by_slot = {image.common >> SLOT_BITS: image for image in self.images}

    @cached_property
    def _mappings(self) -> list[procfs.Mapping]:
        return procfs.parse_mappings(self._maps)

    def close(self) -> None:
        self._memory.close()

    def read(self, address: int, size: int) -> bytes:
        """Short or empty where memory ends. Takes an address of either kind."""
        try:
            return os.pread(self._memory.fileno(), size, self.real(address))
        except (OSError, OverflowError):
            return b""

    def word(self, address: int, size: int = 8) -> int | None:
        data = self.read(address, size)
        return int.from_bytes(data, "little") if len(data) == size else None

    def mappings_between(self, start: int, end: int) -> list[procfs.Mapping]:
        first = bisect.bisect(self._mappings, start, key=lambda mapping: mapping.end)
        last = bisect.bisect_left(self._mappings, end, key=lambda mapping: mapping.start)
        return self._mappings[first:last]

    def image_at(self, common: int) -> Image | None:
        return self._by_slot.get(common >> SLOT_BITS)

    def common(self, address: int) -> int:
        """Anything that is not within an image is left as it is."""
        plain = address & ADDRESS_MASK
        index = bisect.bisect(self._starts, plain) - 1
        if index < 0 or plain >= self.images[index].end:
            return address
        return plain - self.images[index].start + self.images[index].common

    def real(self, address: int) -> int:
        image = self.image_at(address)
        return address - image.common + image.start if image else address

    def open_file(self, image: Image) -> int:
        if image.path == "[vdso]":
            fd = os.memfd_create("vdso")
            os.write(fd, self.read(image.start, image.end - image.start))
            return fd
        if image.path == procfs.link(f"/proc/{self.pid}/exe"):
            return os.open(f"/proc/{self.pid}/exe", os.O_RDONLY)  # even if it was deleted
        inside = f"/proc/{self.pid}/root{image.path}"
        return os.open(inside if os.path.exists(inside) else image.path, os.O_RDONLY)


def _images(maps: str) -> list[Image]:
    """From the text itself: most ranks need no more of it, and each has hundreds of lines."""
    images = []
    for path, run in groupby(_PRIVATE_FILE.findall(f"\n{maps}"), key=itemgetter(-1)):
        starts, ends, executable, offsets, files, _ = zip(*run, strict=True)
        if "x" in executable and not int(offsets[0], 16):
            fresh = COMMON_START + (len(_common_starts) << SLOT_BITS)
            common = _common_starts.setdefault(f"{files[0]} {path}", fresh)
            images.append(Image(path, int(starts[0], 16), int(ends[-1], 16), common))
    return images
