"""From the recorder's raw handles and addresses to communicators, world ranks and source lines."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from hangscope.model.calls import meaning_of
from hangscope.model.capture import (
    Call,
    CallHistory,
    CollectiveHistory,
    Frame,
    Operation,
    RecordedCall,
    Stack,
)
from hangscope.model.recording.collective_order import ROOT_BITS, ROOT_MASK, pack_order
from hangscope.model.verbose import Attempt

from ...recorder.functions import places_of
from ...recorder.memory import PYTHON_FRAME, Handle, Log, RawCall, Record, read_record
from ...stacks.call_lines import CallLines
from ...stacks.unwind import RawFrame, names_of
from ...target.address_space import AddressSpace
from ...target.emulator import EmulationError
from ..interface import ThreadInCall
from .communicators import Communicators, Resolved
from .library import RankLibrary

MAX_RECENT = 64
MAX_ENVELOPES = 64  # pairs of peer and tag
MAX_MESSAGES = 512
MAX_COMMUNICATORS = 12  # each is looked up in an emulator
FREED = (1 << 64) - 1
UNKNOWN_COLLECTIVE = "a collective"


class HistoryReader:
    """Reads the histories of a node's ranks, and keeps the names of their lines."""

    def __init__(self) -> None:
        self._call_lines = CallLines()
        self._stacks: dict[tuple[int, ...], Stack] = {}

    def read(
        self, library: RankLibrary, communicators: Communicators
    ) -> tuple[CallHistory | None, tuple[Stack, ...]]:
        """Return a rank's history if it has one, and the stacks that its calls are indices of."""
        record = read_record(library.space)
        if not record:
            return None, ()
        rank = _RankHistory(self, record, library, communicators)
        return rank.history(), tuple(rank.stacks)

    def native_stack(self, space: AddressSpace, addresses: tuple[int, ...]) -> Stack:
        common = tuple(map(space.common, addresses))
        if common not in self._stacks:
            callee = space.called_address(common[0]) or 0
            frames = [RawFrame(callee, True, space.image_at(callee), {})]
            frames += [RawFrame(pc, False, space.image_at(pc), {}) for pc in common]
            named = self._call_lines.correct(space, frames, names_of(space, frames))
            self._stacks[common] = tuple(frame for names in named[1:] for frame in names)
        return self._stacks[common]


def completed(
    call: Call, thread: ThreadInCall, history: CallHistory, stacks: Sequence[Stack]
) -> Call:
    """Return a blocked call with the arguments that were not read taken from its record.

    That is the latest record, provided that no other thread can call MPI.
    """
    last = history.recent[-1] if history.recent else None
    if not last or last.name != call.name or last.stack is None:
        return call
    # A library that is not recorded may have made a call of the same name.
    callers = {frame.pc - frame.image.common for frame in thread.frames if frame.image}
    if not any(not frame.module or frame.offset in callers for frame in stacks[last.stack][:2]):
        return call
    on = last.communicator if call.communicator is None else call.communicator
    if not last.kind:
        return replace(
            call, communicator=on, root=last.peer if isinstance(last.peer, int) else call.root
        )
    if not meaning_of(call.name).names_one_message or len(call.operations or ()) > 1:
        return call
    (read,) = call.operations or (Operation(last.kind),)
    if last.peer is None or read.peer not in (None, last.peer):
        return call
    only = replace(read, peer=last.peer, tag=last.tag, communicator=on)
    return replace(call, communicator=on, operations=(only,))


class _RankHistory:
    def __init__(
        self,
        reader: HistoryReader,
        record: Record,
        library: RankLibrary,
        communicators: Communicators,
    ) -> None:
        self._reader, self._record = reader, record
        self._library, self._communicators = library, communicators
        self._resolved: dict[Handle, Resolved | None] = {}
        self._stack_index = cache(self._new_stack_index)
        self.stacks: dict[Stack, int] = {}

    def history(self) -> CallHistory:
        record = self._record
        latest_first = filter(None, map(self._call, reversed(record.recent(MAX_RECENT))))
        recent = tuple(latest_first)[::-1]
        logs = [] if record.lost_collectives else record.logs()
        collectives = tuple(filter(None, map(self._collectives, logs)))
        messages = list(self._messages())
        is_whole = not record.lost_messages and len(messages) <= MAX_MESSAGES
        has_all_logs = not record.lost_collectives and len(collectives) == len(logs)
        latest = tuple(messages[-MAX_MESSAGES:])
        return CallHistory(recent, collectives, latest, is_whole, has_all_logs)

    def _messages(self) -> Iterator[RecordedCall]:
        """Yield the counts of the wildcards, and of all calls with one of the latest envelopes."""
        abi, tallies = self._library.abi, self._record.message_tallies()
        envelopes = dict.fromkeys((each.call.peer, each.call.tag) for each in reversed(tallies))
        latest = set(islice(envelopes, MAX_ENVELOPES))
        for raw, times, _ in tallies:
            is_wildcard = raw.peer == abi.any_source or raw.tag == abi.any_tag
            if (is_wildcard or (raw.peer, raw.tag) in latest) and (call := self._call(raw)):
                yield replace(call, count=times)

    def _collectives(self, log: Log) -> CollectiveHistory | None:
        on, record = self._resolve(log.handle), self._record
        index = self._communicators.index(on)
        # The two sides of an intercommunicator rightly give different roots.
        if not on or on.is_inter or index is None:
            return None
        order = record.order_of(log)
        words = dict.fromkeys(order)
        tallies = {
            tally.call.site: tally
            for tally in record.collective_tallies
            if self._plain(tally.call.handle) == self._plain(log.handle)
        }
        numbers = list(dict.fromkeys([*tallies, *(word >> ROOT_BITS for word in words)]))
        sites = []
        for number in numbers:
            site, tally = record.site(number), None if record.lost_tallies else tallies.get(number)
            call = RecordedCall(UNKNOWN_COLLECTIVE)
            if site:
                call = RecordedCall(site[0], self._stack_index(site[1]))
            sites.append(replace(call, count=tally.times, first=tally.when) if tally else call)
        places = {number: place for place, number in enumerate(numbers)}
        renumbered = {w: places[w >> ROOT_BITS] << ROOT_BITS | w & ROOT_MASK for w in words}
        latest = pack_order(list(map(renumbered.__getitem__, order)))
        return CollectiveHistory(index, log.length, tuple(sites), latest)

    def _call(self, raw: RawCall) -> RecordedCall | None:
        """Return a call in world ranks, or None for a message whose peer is MPI_PROC_NULL."""
        abi, on, places = self._library.abi, self._resolve(raw.handle), places_of(raw.name)
        call = RecordedCall(raw.name, self._stack_index(raw.frames), self._communicators.index(on))
        peer = on.world_rank(raw.peer) if on else None
        if not places.messages:
            return call if places.root is None else replace(call, peer=peer)
        if raw.peer == abi.proc_null:
            return None
        kind = places.messages[-raw.is_second_half].kind
        is_any = kind == "recv" and raw.peer == abi.any_source
        tag: int | Literal["any"] = "any" if kind == "recv" and raw.tag == abi.any_tag else raw.tag
        return replace(call, kind=kind, peer="any" if is_any else peer, tag=tag)

    def _new_stack_index(self, frames: tuple[int, ...]) -> int:
        stack: Stack = (Frame(),)
        if frames and frames[0] & PYTHON_FRAME:
            stack = tuple(map(self._record.python_frame, frames))
        elif frames:
            stack = self._reader.native_stack(self._library.space, frames)
        return self.stacks.setdefault(stack, len(self.stacks))

    def _plain(self, handle: Handle) -> int:
        return handle.word if handle.is_fortran else self._library.handle(handle.word)

    def _resolve(self, handle: Handle) -> Resolved | None:
        if handle.word == FREED:
            return None
        plain = handle._replace(word=self._plain(handle))
        if plain not in self._resolved and len(self._resolved) < MAX_COMMUNICATORS:
            self._resolved[plain] = self._communicators.resolve(self._c_handle(plain))
        return self._resolved.get(plain)

    def _c_handle(self, handle: Handle) -> int | None:
        if not handle.is_fortran or not self._library.is_open_mpi:
            return handle.word
        with Attempt("convert a Fortran communicator", EmulationError):
            return self._library.result("Comm_f2c", handle.word)
        return None
