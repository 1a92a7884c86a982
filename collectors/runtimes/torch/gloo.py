"""Finds the gloo group, and the peer of a message, for a thread that sleeps on a condition.

Python has only an opaque Work for these, and the Flight Recorder leaves gloo's messages out. No
offset of gloo's is assumed: objects are known by their C++ type information, and a message by an
entry that points to its very buffer. Only libstdc++'s containers are taken as given.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from hangscope.model.flight_recorder import Group

from ..answers import TorchWait
from ..python.memory import Memory

WRAPPED_OBJECT = 16  # in a pybind11 instance
OBJECT_WORDS, WORDS_BEFORE_CONDITION = 160, 48
MAX_CONTEXTS, MAX_TAGS, MAX_QUEUED_WORDS = 16, 512, 64
# In a node of an unordered_map of deques.
NEXT, KEY, FIRST_ITEM, END_OF_BLOCK, END_OF_ITEMS = 0, 1, 4, 6, 8


class _Message(NamedTuple):
    tag: int
    size: int


class Gloo:
    def __init__(self, memory: Memory, backends: Mapping[int, Group]) -> None:
        """`backends` has the group of each ProcessGroupGloo, by its address."""
        self._memory = memory
        self._groups: dict[int, Group] = {}  # by context, and by the context's transport
        for backend, group in backends.items():
            for context in self._contexts_of(backend):
                self._groups[context] = group
                fields = memory.words(context, OBJECT_WORDS)
                transports = (at for at in fields if self._is_a(at, b"gloo9transport", b"7Context"))
                if transport := next(transports, None):
                    self._groups[transport] = group

    def wait_on(self, futex: int) -> TorchWait | None:
        """Return what a thread waits for, if its futex lies in a Work or a message's buffer."""
        inside = futex - futex % 8
        starts = range(inside, inside - 8 * WORDS_BEFORE_CONDITION, -8)
        owner = next(filter(self._type_of, starts), 0)
        is_message = self._is_a(owner, b"gloo9transport", b"UnboundBuffer")
        if not is_message and not self._is_a(owner, b"c10d", b"Async", b"Work"):
            return None
        context = next((w for w in self._memory.words(owner, OBJECT_WORDS) if w in self._groups), 0)
        if not context:
            return None
        if is_message:
            return self._message_wait(owner, context)
        return TorchWait(self._groups[context].name, is_gloo=True)

    def _message_wait(self, buffer: int, transport: int) -> TorchWait:
        group = self._groups[transport]
        wait = TorchWait(group.name, is_message=True, is_gloo=True)
        pairs = dict(zip(self._pairs_of(transport), group.members or (), strict=False))
        pairs.pop(0, None)
        # One pair must not be read so far that its neighbour's queues pass for its own.
        for pair, following in pairwise([*sorted(pairs), 1 << 63]):
            if found := self._find(buffer, pair, min(OBJECT_WORDS, (following - pair) // 8)):
                return wait._replace(peer=pairs[pair], tag=found.tag, size=found.size)
        if pairs and (found := self._find(buffer, transport, OBJECT_WORDS)):
            return wait._replace(from_anyone=True, tag=found.tag)
        return wait

    def _contexts_of(self, backend: int) -> tuple[int, ...]:
        for begin, end in pairwise(self._memory.words(backend, OBJECT_WORDS)):
            first = self._memory.word(begin) if 0 < end - begin <= 16 * MAX_CONTEXTS else 0
            # Where the base class has no virtual function, it lies behind the table's pointer.
            if any(self._is_a(at, b"N4gloo10rendezvous7Context") for at in (first, first - 8)):
                return self._memory.words(begin, (end - begin) // 8)[::2]  # shared pointers
        return ()

    def _pairs_of(self, transport: int) -> tuple[int, ...]:
        """Return the address of the connection to each member of the group, or 0."""
        count = len(self._groups[transport].members or ())
        for begin, end in pairwise(self._memory.words(transport, OBJECT_WORDS)):
            if end - begin == 8 * count:
                pairs = self._memory.words(begin, count)
                if self._is_a(max(pairs, default=0), b"gloo9transport", b"4Pair"):
                    return pairs
        return ()

    def _find(self, buffer: int, owner: int, length: int) -> _Message | None:
        """Search an object's maps from tags to queues for the entry of a buffer."""
        for node in self._map_nodes(self._memory.words(owner, length)):
            first, end = node[FIRST_ITEM], node[END_OF_ITEMS]
            if not first <= end <= node[END_OF_BLOCK]:
                end = node[END_OF_BLOCK]
            items = self._memory.words(first, max(0, min((end - first) // 8, MAX_QUEUED_WORDS)))
            if buffer in items[2:] and node[KEY] < 1 << 32:
                # A tuple is stored backwards: the size, the offset and then the buffer.
                return _Message(node[KEY], items[items.index(buffer, 2) - 2])
        return None

    def _map_nodes(self, fields: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        for address, count in pairwise(fields):
            for _ in range(count if count <= MAX_TAGS else 0):
                if not address:
                    break
                node = self._memory.words(address, END_OF_ITEMS + 1)
                yield node
                address = node[NEXT]

    def _type_of(self, address: int) -> bytes:
        """Return the mangled class name of an object of gloo or c10d, or else nothing."""
        table = self._memory.word(address)
        offset_to_top, information = self._memory.words(table - 16, 2)
        if offset_to_top or not information:
            return b""
        name = self._memory.name(self._memory.word(information + 8)).lstrip(b"*")
        return name if name.startswith((b"N4gloo", b"N4c10d")) else b""

    def _is_a(self, address: int, *parts: bytes) -> bool:
        name = self._type_of(address)
        return all(part in name for part in parts)
