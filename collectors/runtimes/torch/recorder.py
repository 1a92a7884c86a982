"""Running a rank's own Flight Recorder dump in the copy of its interpreter."""

import struct
from collections import defaultdict

from hangscope.model.flight_recorder import KEPT_CALLS, Dump, parse_dump
from hangscope.model.verbose import log

from ...target.emulator import EmulationError, Emulator
from ..python.interpreter import Interpreter

# What follows the mutex in c10d::FlightRecorder: its vector of entries, the vector's limit, the
# place of the next entry, and the number of entries so far.
MUTEX_BYTES, _RING = 40, struct.Struct("6Q")
ENTRY_BYTES = range(256, 2048, 8)
MAX_RING_BYTES = 48 << 20


def read_recorder(interpreter: Interpreter, function: str) -> Dump | None:
    """None where this PyTorch has no such recorder. Raises EmulationError."""
    interpreter.on_mutex = lambda mutex: _shorten_ring(interpreter.emulator, mutex + MUTEX_BYTES)
    try:
        data = interpreter.ask_for_bytes(function)
        dump = parse_dump(data) if data else None
    except ValueError as error:
        raise EmulationError(str(error)) from None
    finally:
        interpreter.on_mutex = None
    if not dump:
        return None
    # The copy cannot ask a GPU. The watchdog retires an entry once it has seen it complete.
    for entry in dump.entries:
        if not entry.retired:
            entry.state = ""
    return dump


def _shorten_ring(copy: Emulator, address: int) -> None:
    """Leaves only the telling entries in the copy's recorder, because a dump of all 2,000 takes
    seconds in the emulator. Does nothing unless the recorder's fields are at this address."""
    fields = copy.read(address, _RING.size).ljust(_RING.size, b"\0")
    begin, end, end_of_storage, limit, place, total = _RING.unpack(fields)
    count = min(total, limit)
    if count <= KEPT_CALLS or place != total % limit or not begin < end <= end_of_storage:
        return
    size, rest = divmod(end - begin, count)
    if rest or size not in ENTRY_BYTES or end - begin > MAX_RING_BYTES:
        return
    ring = copy.space.read(begin, end - begin)
    ring = ring[place * size :] + ring[: place * size]
    entries = [ring[at : at + size] for at in range(0, len(ring), size)]
    if len(ring) != end - begin or _word(entries[0], 0) < total - count:
        return
    kept = _telling(entries)
    log.debug("dumping %d of the Flight Recorder's %d entries", len(kept), count)
    start = copy.allocate(len(kept) * size, b"".join(kept))
    stop = start + len(kept) * size
    copy.write(address, struct.pack("5Q", start, stop, stop, limit, 0))


def _telling(entries: list[bytes]) -> list[bytes]:
    """Of each group the latest entries, and those around the last one that was retired."""
    # The group's number is the second field, or the third where there is an epoch before it.
    has_epoch = _word(entries[0], 2) < 1 << 16
    by_group = defaultdict(list)
    for at, entry in enumerate(entries):
        by_group[_word(entry, 2 if has_epoch else 1)].append(at)
    kept: set[int] = set()
    for places in by_group.values():
        retired = [index for index, at in enumerate(places) if entries[at][-8]]  # the last field
        edge = retired[-1] + 1 if retired else 0
        kept.update(places[-KEPT_CALLS:], places[max(0, edge - KEPT_CALLS) : edge + KEPT_CALLS])
    return [entries[at] for at in sorted(kept)]


def _word(entry: bytes, index: int) -> int:
    return int.from_bytes(entry[8 * index : 8 * index + 8], "little")
