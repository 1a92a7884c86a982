"""Runs a rank's own Flight Recorder dump in the copy of its interpreter."""

import struct
from typing import NamedTuple

from hangscope.model.flight_recorder import (
    Dump,
    Entry,
    needed_entries,
    number_messages,
    parse_dump,
    unfinished_entries,
)
from hangscope.model.verbose import log

from ...target.emulator import EmulationError, Emulator
from ..python.interpreter import Interpreter
from ..python.memory import Memory

# What follows the mutex in c10d::FlightRecorder: its vector of entries, the vector's limit, the
# place of the next entry, and the number of entries so far.
MUTEX_BYTES, _RING = 40, struct.Struct("6Q")
ENTRY_BYTES = range(256, 2048, 8)
MAX_RING_BYTES = 48 << 20
NAME_WORDS = range(6, 16)  # where an entry may have the pointer to its name
RETIRED_FROM_END = 8  # the flag that the watchdog sets is an entry's last field


class Recorder(NamedTuple):
    dump: Dump
    end_marks: list[int]  # the address of the `retired` flag of each unfinished call


class _Slot(NamedTuple):
    """One entry as it lies in memory, with the few fields that can be read from there."""

    entry: Entry
    address: int
    data: bytes


def read_recorder(interpreter: Interpreter, backend: str) -> Recorder | None:
    """Return a backend's recorder, or None if this PyTorch has none. Raises EmulationError."""
    slots: list[_Slot] = []

    def on_mutex(mutex: int) -> None:
        if not slots:
            slots.extend(_read_ring(interpreter.emulator, mutex + MUTEX_BYTES, backend))
            _shorten_ring(interpreter.emulator, mutex + MUTEX_BYTES, slots)

    interpreter.on_mutex = on_mutex
    try:
        data = interpreter.ask_for_bytes(f"{backend}_recorder")
        if not data:
            return None
        dump = parse_dump(data)
    except ValueError as error:
        raise EmulationError(str(error)) from None
    finally:
        interpreter.on_mutex = None
    _correct_states(dump)
    everything = [slot.entry for slot in slots]
    by_id = {slot.entry.record_id: slot for slot in slots}
    if slots and number_messages(everything):
        dump.is_whole = True
        for entry in dump.entries:
            entry.number = by_id[entry.record_id].entry.number if entry.record_id in by_id else None
    unfinished = (by_id[entry.record_id] for entry in unfinished_entries(everything))
    return Recorder(dump, [slot.address + len(slot.data) - RETIRED_FROM_END for slot in unfinished])


def _correct_states(dump: Dump) -> None:
    """The copy cannot ask a GPU, so only what the watchdog has noted is true."""
    with_messages = {entry.pg_id for entry in dump.entries if entry.is_p2p}
    for entry in dump.entries:
        if not entry.retired:
            # That counter takes the numbers of messages too, and then says nothing.
            last_started = dump.status(entry, "last_started_collective") or 0
            has_started = 0 < (entry.collective_seq_id or 0) <= last_started
            entry.state = "started" if has_started and entry.pg_id not in with_messages else ""


def _read_ring(copy: Emulator, address: int, backend: str) -> list[_Slot]:
    """Return a recorder's entries, oldest first, or none if its fields are not at this address."""
    fields = copy.read(address, _RING.size).ljust(_RING.size, b"\0")
    begin, end, end_of_storage, limit, place, total = _RING.unpack(fields)
    count = min(total, limit)
    if not count or place != total % limit or not begin < end <= end_of_storage:
        return []
    size, rest = divmod(end - begin, count)
    if rest or size not in ENTRY_BYTES or end - begin > MAX_RING_BYTES:
        return []
    memory = Memory(copy.space)
    ring, prefix = memory.read(begin, end - begin), f"{backend}:".encode()
    name_at = next((at for at in NAME_WORDS if memory.name(_word(ring, at)).startswith(prefix)), 0)
    if len(ring) != end - begin or not name_at:
        return []
    slots = []
    for index in (*range(place, count), *range(place)):
        data = ring[index * size : (index + 1) * size]
        slots.append(_Slot(_entry(memory, data, name_at), begin + index * size, data))
    return slots if slots[0].entry.record_id >= total - count else []


def _entry(memory: Memory, data: bytes, name_at: int) -> Entry:
    # The group's number is the second field, or the third where there is an epoch before it.
    group = _word(data, 2) if _word(data, 2) < 1 << 16 else _word(data, 1)
    name = memory.name(_word(data, name_at)).decode(errors="replace")
    is_retired = bool(data[-RETIRED_FROM_END])
    return Entry(
        record_id=_word(data, 0),
        pg_id=group,
        process_group=(str(group),),
        profiling_name=name,
        collective_seq_id=_word(data, name_at - 3),
        p2p_seq_id=_word(data, name_at - 2),
        is_p2p="->" in name or "<-" in name,
        state="completed" if is_retired else "",
        retired=is_retired,
    )


def _shorten_ring(copy: Emulator, address: int, slots: list[_Slot]) -> None:
    """Leave only the needed entries in the copy, where a dump of all 2,000 would take seconds."""
    needed = {entry.record_id for entry in needed_entries([slot.entry for slot in slots])}
    if len(needed) == len(slots):
        return
    log.debug("dumping %d of the Flight Recorder's %d entries", len(needed), len(slots))
    kept = b"".join(slot.data for slot in slots if slot.entry.record_id in needed)
    start = copy.allocate(len(kept), kept)
    copy.write(address, struct.pack("3Q", start, start + len(kept), start + len(kept)))
    copy.write(address + 32, bytes(8))  # the place of the next entry, from which a dump begins


def _word(data: bytes, index: int) -> int:
    return int.from_bytes(data[8 * index : 8 * index + 8], "little")
