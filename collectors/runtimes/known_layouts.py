"""What was learned of a library by another node or an earlier attach.

The login node keeps the entries, and sends them with each request. An entry's key is a digest of
all that it depends on, and its value has a checksum, so one that is stale or damaged is not used.
"""

import hashlib
import os
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from hangscope.model.verbose import Attempt, log

from ..shared_learning import SharedLearning
from ..target.address_space import AddressSpace, Image
from ..target.elf import build_id

Result = TypeVar("Result")


class KnownLayouts:
    """The entries of one process. The worker has the two hooks lead to the collector's."""

    def __init__(self) -> None:
        self.entries: dict[str, bytes] = {}
        self.news: dict[str, bytes] = {}
        self.on_news: Callable[[dict[str, bytes]], None] = self.add_news
        self.on_unknown_library: Callable[[str], dict[str, bytes]] = self.ask_other_nodes
        self.other_nodes: SharedLearning | None = None

    def ask_other_nodes(self, library: str) -> dict[str, bytes]:
        entries = self.other_nodes.ask(library) if self.other_nodes else {}
        self.entries.update(entries)
        return entries

    def tell_other_nodes(self) -> None:
        if self.other_nodes:
            self.other_nodes.pass_on(self.news)

    def add_news(self, entries: Mapping[str, bytes]) -> None:
        self.entries.update(entries)
        self.news.update(entries)


KNOWN = KnownLayouts()


class Layouts:
    """The entries that hold for processes with exactly these files, at these common addresses."""

    def __init__(self, space: AddressSpace, *settings: object) -> None:
        """`settings` are whatever else the entries depend on."""
        images = sorted(space.images, key=lambda image: image.common)
        files = [(image.common, _identity_of(space, image)) for image in images]
        self._is_identified = all(identity for _, identity in files)
        self._digest = hashlib.sha256(repr((files, settings)).encode()).hexdigest()[:32]

    def fetch(self) -> None:
        """If nothing is known of these files, wait briefly for what another node learns of them."""
        if self._is_identified and not any(key.startswith(self._digest) for key in KNOWN.entries):
            KNOWN.entries.update(KNOWN.on_unknown_library(self._digest))

    def get(self, what: str, kind: Any, learn: Callable[[], Result]) -> Result:
        """Return the known value, which has the type `kind`, or else learn and keep it."""
        found: Result | None = self.recall(what, kind)
        if found is None:
            found = learn()
            self.keep(what, found)
        return found

    def recall(self, what: str, kind: Any) -> Any:
        """Return the known value, or None."""
        key = f"{self._digest} {what}"
        if key in KNOWN.entries:
            with Attempt(f"use what is known of {what}", zlib.error, msgspec.DecodeError):
                data = zlib.decompress(KNOWN.entries[key])
                its_key, value = msgspec.msgpack.decode(data, type=tuple[str, kind])
                if its_key == key:
                    log.debug("knew %s already", what)
                    return value
        return None

    def keep(self, what: str, value: object) -> None:
        if self._is_identified and value is not None:
            key = f"{self._digest} {what}"
            KNOWN.on_news({key: zlib.compress(msgspec.msgpack.encode((key, value)))})


def _identity_of(space: AddressSpace, image: Image) -> object:
    """Return a file's build id, or where it has none its path, size and time."""
    if found := build_id(space.read, image.common):
        return found
    with Attempt(f"identify {image.path}", OSError), open(space.open_file(image), "rb") as file:
        status = os.fstat(file.fileno())
        return image.path, status.st_size, status.st_mtime_ns
    return None
