"""A view of a target's memory that is the same for every rank.

Each rank maps the same files at different addresses. Giving each file one common address lets
unwind tables, symbols and code analysis be loaded once a node and serve every rank.
"""

import bisect
import os
import zlib
from functools import cached_property
from typing import NamedTuple

from ..arch.record import CallTarget
from ..words import from_bytes
from .descriptors import memory_file
from .elf import function_starts, is_executable
from .interface import LoadedFile, Mapping, Target
from .recorder_stubs import binding_of

COMMON_START, SLOT_BITS = 1 << 55, 36  # no user address has that bit, even with a signature
SLOTS = COMMON_START >> SLOT_BITS
LIBC = ("libpthread", "libc.", "libc-")  # how the names of its files begin

_common_starts: dict[tuple[str, str], int] = {}
_function_starts: dict[int, list[int]] = {}  # by an image's common address, as is the next
_is_executable: dict[int, bool] = {}


class Image(NamedTuple):
    """An executable or library, as one process has it mapped."""

    path: str
    start: int
    end: int
    common: int


class AddressSpace:
    """Its methods take real and common addresses alike, unless they name the kind."""

    def __init__(self, target: Target) -> None:
        self.target, self.architecture = target, target.architecture
        self.images = [_image_of(file) for file in target.loaded_files()]
        self._starts = [image.start for image in self.images]
        self._by_slot = {image.common >> SLOT_BITS: image for image in self.images}

    @cached_property
    def executable(self) -> Image:
        """Return the program's own file. With an unlimited stack it lies above the libraries."""
        for image in self.images:
            if image.common not in _is_executable:
                _is_executable[image.common] = is_executable(self.read, image.common)
            if _is_executable[image.common]:
                return image
        return self.images[0]  # one that is linked statically has no such mark

    def read(self, address: int, size: int) -> bytes:
        """Short or empty where memory ends."""
        return self.target.read(self.real(address), size)

    def word(self, address: int, size: int = 8) -> int | None:
        """Unsigned, or None where nothing is mapped."""
        data = self.read(address, size)
        return from_bytes(data) if len(data) == size else None

    def mappings_between(self, start: int, end: int) -> list[Mapping]:
        """Those that overlap a range of real addresses."""
        mappings = self.target.mappings()
        first = bisect.bisect(mappings, start, key=lambda mapping: mapping.end)
        last = bisect.bisect_left(mappings, end, key=lambda mapping: mapping.start)
        return mappings[first:last]

    def image_at(self, common: int) -> Image | None:
        return self._by_slot.get(common >> SLOT_BITS)

    def images_named(self, *prefixes: str) -> list[Image]:
        """Those whose file names begin with one of these."""
        return [i for i in self.images if os.path.basename(i.path).startswith(prefixes)]

    def common(self, address: int) -> int:
        """Anything that is not within an image is left as it is."""
        plain = address & self.architecture.address_mask
        if plain != address and self.image_at(address):
            return address  # its top bits are no signature, but make it a common address
        index = bisect.bisect(self._starts, plain) - 1
        if index < 0 or plain >= self.images[index].end:
            return address
        # An import that leads to one of the recorder's stubs stands for the function behind it.
        if binding := binding_of(self.target, self.images[index].path, plain):
            return self.common(binding.target)
        return plain - self.images[index].start + self.images[index].common

    def real(self, address: int) -> int:
        image = self.image_at(address)
        return address - image.common + image.start if image else address

    def function_at(self, common: int) -> int | None:
        """The start of the function that holds an address, even in a stripped file."""
        image = self.image_at(common)
        if not image:
            return None
        if image.common not in _function_starts:
            _function_starts[image.common] = function_starts(self.read, image.common)
        starts = _function_starts[image.common]
        index = bisect.bisect(starts, common)
        return starts[index - 1] if index else None

    def called_address(self, return_address: int) -> int | None:
        """The function that the call before a return address names. Both addresses are common."""
        target = self._call_target(return_address)
        if not target or not target.is_slot:
            return target.address if target else None
        pointer = self.word(target.address)
        return self.common(pointer) if pointer else None

    def called_slot(self, return_address: int) -> int | None:
        """For a call of an imported function, the common address of the word that points to it."""
        target = self._call_target(return_address)
        return target.address if target and target.is_slot else None

    def _call_target(self, return_address: int) -> CallTarget | None:
        decode = self.architecture.call_target
        return decode(self, return_address) if decode else None

    def open_file(self, image: Image) -> int:
        """A descriptor for the image's file. Raises OSError."""
        if image.path != "[vdso]":
            return self.target.open_file(image.path)
        fd = memory_file("vdso")
        os.write(fd, self.read(image.start, image.end - image.start))
        return fd


def _image_of(file: LoadedFile) -> Image:
    key = file.file, file.path
    if key not in _common_starts:
        _common_starts[key] = _unused_start(file.path)
    return Image(file.path, file.start, file.end, _common_starts[key])


def _unused_start(path: str) -> int:
    """It follows from the path, so that what one node learns holds on others and in later jobs.

    The order of a process's files would not do, since it changes from run to run.
    """
    slot, used = zlib.crc32(os.fsencode(path)), set(_common_starts.values())
    while (start := COMMON_START + (slot % SLOTS << SLOT_BITS)) in used:
        slot += 1
    return start
