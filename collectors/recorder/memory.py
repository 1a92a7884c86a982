"""Reading the library's tables out of a live process or a core. native/recorder.h has them in C."""

import struct
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, compress
from typing import NamedTuple

from hangscope.model.capture import Frame

from ..stacks.symbols import binary_of
from ..target.address_space import AddressSpace
from ..target.recorder_stubs import RECORDER_NAME
from .functions import FORMAT, FUNCTIONS

RECENT, COLLECTIVES = 256, 131072
PYTHON_FRAME = 1 << 63
_CALL = "QQiiH??I"
# Each table's layout and length, in their order in `struct record`.
_TABLES = {
    "header": (struct.Struct("<8Q"), 1),
    "recent": (struct.Struct(f"<{_CALL}"), RECENT),
    "communicators": (struct.Struct("<4Q"), 256),
    "sites": (struct.Struct("<8Q"), 2048),
    "messages": (struct.Struct(f"<Q{_CALL}3Q"), 2048),
    "collective_tallies": (struct.Struct(f"<Q{_CALL}3Q"), 2048),
    "python_codes": (struct.Struct("<Q56s256s"), 512),
    "history": (struct.Struct("<I"), COLLECTIVES),
}
_SIZES = [layout.size * length for layout, length in _TABLES.values()]
_OFFSETS = dict(zip(_TABLES, accumulate(_SIZES, initial=0), strict=False))
RECORD_BYTES = sum(_SIZES)


class Handle(NamedTuple):
    word: int
    is_fortran: bool


class RawCall(NamedTuple):
    name: str
    frames: tuple[int, ...]  # return addresses or Python frames, innermost first
    handle: Handle
    peer: int  # or the root, as the program gave it
    tag: int
    is_second_half: bool  # the receive of an exchange
    site: int  # of a collective, or 0 where the library had no room for it


class Tally(NamedTuple):
    call: RawCall
    times: int
    when: int  # a collective's first number on its communicator; a message's last time


class Log(NamedTuple):
    """The collectives of one communicator."""

    handle: Handle
    place: int
    length: int


def read_record(space: AddressSpace) -> "Record | None":
    """Return a copy of a process's record, or None if none of its calls go through the library."""
    for image in space.images_named(RECORDER_NAME):
        for symbol in binary_of(space, image).symbols_named("hangscope_record"):
            data = space.read(symbol.address, RECORD_BYTES)
            if len(data) == RECORD_BYTES and Record(data).format == FORMAT:
                return Record(data)
    return None


class Record:
    """The tables of one process. A running one may have changed while they were copied."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.format, self._calls, self._collectives, *lost = self._row("header", 0)[:6]
        self.lost_messages, self.lost_tallies, self.lost_collectives = map(bool, lost)

    def recent(self, most: int) -> list[RawCall]:
        """Return the latest calls, the oldest first."""
        numbers = range(max(0, self._calls - min(most, RECENT)), self._calls)
        calls = (self._call(self._row("recent", number % RECENT)) for number in numbers)
        return list(filter(None, calls))

    def logs(self) -> list[Log]:
        """Return those of the communicators that exist, the most recently used first."""
        found = [
            Log(Handle(word, bool(is_fortran)), place, length)
            for place, (key, word, is_fortran, length) in enumerate(self._rows("communicators"))
            if key and length
        ]
        return sorted(found, key=lambda log: -self._places.rfind(log.place))

    def order_of(self, log: Log) -> Sequence[int]:
        """Return the latest collectives of a communicator, each as its site and its root."""
        is_its = self._places.translate(bytes(place == log.place for place in range(256)))
        without_places = bytearray(self._history)
        without_places[3::4] = bytes(len(self._places))
        words = array("I", without_places)
        # What lies further back is of an earlier communicator that had the same place.
        return (array("I", compress(words, is_its)) if 0 in is_its else words)[-log.length :]

    def message_tallies(self) -> list[Tally]:
        return sorted(self._tallies("messages"), key=lambda tally: tally.when)

    @cached_property
    def collective_tallies(self) -> list[Tally]:
        return sorted(self._tallies("collective_tallies"), key=lambda tally: tally.when)

    def site(self, number: int) -> tuple[str, tuple[int, ...]] | None:
        """Return the function and the frames of a collective's site, which counts from 1."""
        if not 0 < number <= _TABLES["sites"][1]:
            return None
        key, function, *frames = self._row("sites", number - 1)
        is_valid = key and function < len(FUNCTIONS)
        return (FUNCTIONS[function], tuple(filter(None, frames))) if is_valid else None

    def python_frame(self, word: int) -> Frame:
        layout, length = _TABLES["python_codes"]
        start = _OFFSETS["python_codes"] + (word >> 32) % length * layout.size
        function, file = (
            text.partition(b"\0")[0].decode(errors="replace")
            for text in layout.unpack_from(self._data, start)[1:]
        )
        return Frame(function, file, word & 0x7FFFFFFF)

    @cached_property
    def _history(self) -> bytes:
        ring, end = self._data[_OFFSETS["history"] :], 4 * (self._collectives % COLLECTIVES)
        return ring[end:] + ring[:end] if self._collectives >= COLLECTIVES else ring[:end]

    @cached_property
    def _places(self) -> bytes:
        """The place of each collective's communicator."""
        return self._history[3::4]

    def _tallies(self, table: str) -> Iterator[Tally]:
        # Threads that race for a free entry can each get one.
        times: Counter[int] = Counter()
        rows = {}
        for key, *call, by_first_thread, by_other_threads, when in self._rows(table):
            if key:
                times[key] += by_first_thread + by_other_threads
                rows[key] = call, when
        for key, (call, when) in rows.items():
            if times[key] and (decoded := self._call(call)):
                yield Tally(decoded, times[key], when)

    def _call(self, fields: Sequence[int]) -> RawCall | None:
        caller, word, peer, tag, function, is_fortran, is_second_half, number = fields
        if not caller or function >= len(FUNCTIONS):
            return None
        site, handle = self.site(number), Handle(word, bool(is_fortran))
        frames = site[1] if site else (caller,)
        return RawCall(FUNCTIONS[function], frames, handle, peer, tag, bool(is_second_half), number)

    def _row(self, table: str, at: int) -> tuple[int, ...]:
        layout = _TABLES[table][0]
        return layout.unpack_from(self._data, _OFFSETS[table] + at * layout.size)

    def _rows(self, table: str) -> Iterator[tuple[int, ...]]:
        (layout, length), start = _TABLES[table], _OFFSETS[table]
        return layout.iter_unpack(self._data[start : start + layout.size * length])
