"""Posting marked requests in an emulator, and noting what the library writes for each."""

import random
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hangscope.model.verbose import Attempt, log

from ....target.emulator import EmulationError
from ....words import to_unsigned
from ..communicators import CommunicatorLayout
from ..library import RankLibrary

OBJECT_BYTES = 768
ENTRY_BYTES = 256  # on either side of an entry's anchor
MAX_PEERS = 5
MESSAGE_BYTES = 200
HEADER_BYTES = 32
MAX_STEPS, MAX_WRITTEN_WORDS = 1_000_000, 1000
FIRST_POOL = 12
UNUSED_TAG = 32767

Kind = Literal["send", "recv"]
POSTS: dict[str, Kind] = {
    "Irecv": "recv",
    "Issend": "send",
    "Recv_init": "recv",
    "Ssend_init": "send",
}


class Anchor(NamedTuple):
    """How to get from a request to the record that holds its tag."""

    way: Literal["object", "pointer", "cancel"]
    offset: int = 0  # of the pointer in the request, or of what the record's own pointer points to


OBJECT = Anchor("object")


class Header(NamedTuple):
    """The first bytes of a request, which tell its kind."""

    post: str
    data: bytes


class Trial(NamedTuple):
    post: str
    peer: int
    tag: int
    context: int
    address: int
    header: Header
    words: dict[int, int]  # what was written, by aligned address
    masks: dict[int, int]  # and which bits of each


class Trials:
    def __init__(self, library: RankLibrary, layout: CommunicatorLayout, ranks: Sequence[int]):
        """Prepare the trials. `ranks` are those on this node, the library's own first."""
        self._pristine, self._layout = library, layout
        self._random, self._own_rank = random.Random(0), ranks[0]
        self._restart()
        # Open MPI's requests point to their communicator, so they need no marked context.
        self._own_context = 0 if library.is_open_mpi else layout.self_context
        self.tag_bits = self._library.largest_tag().bit_length()
        size = layout.world_size
        elsewhere = [
            rank for rank in (0, size - 1, size // 2, 1, 2, 3) if rank not in ranks and rank < size
        ]
        self._near = list(ranks[:2])
        self.peers = list(dict.fromkeys([*ranks[:2], *elsewhere, *ranks]))[:MAX_PEERS]

    def run(self, post: str) -> list[Trial]:
        abi = self._library.abi
        receives = POSTS[post] == "recv"
        done = []
        # In the MPICH family a send to another node tells no more, and opens a connection.
        peers = self.peers if receives or self._library.is_open_mpi else self._near
        if receives:
            peers = [*peers, abi.any_source]
        for peer in peers:
            try:
                # The first may grow a pool or open a connection, which is too much to watch.
                self._start(post, peer, self._marked_tag())
                done += [self._watch(post, peer, self._marked_tag(), own) for own in (False, True)]
                # In its real context, a wildcard could take a message that is really waiting.
                if receives:
                    done += [self._watch(post, peer, abi.any_tag, True) for _ in range(2)]
            except EmulationError as error:
                log.debug("could not try MPI_%s with peer %d: %s", post, peer, error)
                self._restart()
        return done

    def _marked_tag(self) -> int:
        """Return a tag for a trial. Its top byte is 0, which tells it from a wildcard."""
        return self._random.randrange(1 << 14, 1 << min(self.tag_bits, 24))

    def _start(self, post: str, peer: int, tag: int) -> int:
        library = self._library
        start = self._buffer + self._random.randrange(MESSAGE_BYTES)
        size = MESSAGE_BYTES + self._random.randrange(2 * MESSAGE_BYTES)
        message = (start, size, library.abi.byte, peer, tag, library.abi.world)
        return library.ask_handle(post, *message, steps=MAX_STEPS)

    def _restart(self) -> None:
        self._library = self._pristine.fresh()
        self._buffer = self._library.emulator.allocate(4 * MESSAGE_BYTES)
        # MPICH's first pool holds a few requests, and the next takes long to set up while watched.
        for _ in range(FIRST_POOL):
            self._start("Irecv", self._own_rank, UNUSED_TAG)
        self.world = self._library.address_of("Comm", self._library.abi.world)

    def _watch(self, post: str, peer: int, tag: int, as_self: bool) -> Trial:
        """Post one trial request. `as_self` marks the context, by giving WORLD that of SELF."""
        context = self._own_context if as_self else 0
        library, emulator = self._library, self._library.emulator
        for at, size in self._layout.context_fields if self.world else ():
            emulator.write((self.world or 0) + at, context.to_bytes(size, "little"))
        masks: dict[int, int] = {}

        def on_write(address: int, size: int) -> None:
            if len(masks) > MAX_WRITTEN_WORDS:
                return
            bits = to_unsigned(-1, size) << 8 * (address % 8)
            for word in range(address - address % 8, address + size, 8):
                masks[word] = masks.get(word, 0) | to_unsigned(bits)
                bits >>= 64

        with emulator.watching(on_write, writes=True):
            handle = self._start(post, peer, tag)
        if len(masks) > MAX_WRITTEN_WORDS:  # a pool grew, and the next has room
            return self._watch(post, peer, tag, as_self)
        address = library.address_of("Request", handle)
        if not address:
            raise EmulationError("the request was not found")
        words = {at: emulator.word(at) for at in masks}
        header = Header(post, library.comparable(address, HEADER_BYTES))
        return Trial(post, peer, tag, context, address, header, words, masks)


def own_header(library: RankLibrary, rank: int, post: str) -> Header:
    """Return the header of a request between a rank and itself.

    It changes the copy. Raises EmulationError.
    """
    tag = UNUSED_TAG - (POSTS[post] == "send")  # so that a send meets no receive
    message = (library.out + 2048, 1, library.abi.byte, rank, tag, library.abi.world)
    address = library.address_of("Request", library.ask_handle(post, *message, steps=MAX_STEPS))
    if not address:
        raise EmulationError("the request was not found")
    return Header(post, library.comparable(address, HEADER_BYTES))


def anchors_of(trial: Trial) -> dict[Anchor, int]:
    """Return each way to some record, and the address that it leads to; the most direct first."""
    found = {OBJECT: trial.address}
    outside = {
        at: word for at, word in trial.words.items() if not 0 <= at - trial.address < OBJECT_BYTES
    }
    for at, word in sorted(trial.words.items()):
        if at not in outside and word > 1 << 24 and not 0 <= word - trial.address < OBJECT_BYTES:
            found[Anchor("pointer", at - trial.address)] = word
    for at, word in outside.items():
        # A send's record is gone once it is on the wire, and cancelling it finds nothing.
        if 0 <= word - trial.address < OBJECT_BYTES and trial.post == "Irecv":
            found.setdefault(Anchor("cancel", word - trial.address), at)
    return found


def reach_of(anchor: Anchor) -> range:
    return range(0, OBJECT_BYTES, 8) if anchor == OBJECT else range(-ENTRY_BYTES, ENTRY_BYTES, 8)


def entry_found_by_cancel(library: RankLibrary, handle: int, pointer: int) -> int | None:
    """Return the address of libfabric's record of a receive.

    libfabric queues a receive in a record that points to the request, with no pointer back.
    Cancelling it, in the copy, walks the queue to that record.
    """
    emulator = library.emulator
    found: list[int] = []

    def on_read(address: int, size: int) -> None:
        if size == 8 and not found and emulator.read(address, 8) == pointer.to_bytes(8, "little"):
            found.append(address)

    emulator.write(library.out, handle.to_bytes(8, "little"))
    with Attempt("cancel a receive in the copy", EmulationError), emulator.watching(on_read):
        library.call("Cancel", library.out)
    return found[0] if found else None
