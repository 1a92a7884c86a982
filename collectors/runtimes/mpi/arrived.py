"""The messages that have come to a rank and that it has not received.

Receiving them all in a copy of its memory, with MPI_Improbe, tells their senders, tags and sizes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hangscope.model.capture import Operation
from hangscope.model.verbose import Attempt, log

from ...stacks.symbols import binary_of
from ...target.emulator import EmulationError
from ...words import to_bytes
from .communicators import Communicators
from .library import RankLibrary

MAX_MESSAGES = 32  # on one communicator
MAX_COMMUNICATORS = 24
MAX_SOURCES = 16
PROGRESS_ROUNDS = 3
PROBE_STEPS = 1_000_000
PROGRESS_FUNCTIONS = {"/libopen-pal": "opal_progress", "/libucp": "ucp_worker_progress"}
# They poll sockets, of which the copy has none, and then take long to complain about that.
EVENT_LOOPS = {
    "/libevent_core": "event_base_loop",
    "/libevent-": "event_base_loop",
    "/libopen-pal": "opal_libevent2022_event_base_loop",
}
UNUSED_TAG = 32767
OPEN_MPI_COLLECTIVE_TAGS = range(-26, -9)


class EarlyMessages(NamedTuple):
    of_program: list[Operation]
    of_collectives: list[Operation]


class Inbox:
    """Finds the messages that have come to one rank.

    Each list is None where no communicator could be probed. With Open MPI it uses up the copy that
    it is given, so it must be read last.
    """

    def __init__(
        self, library: RankLibrary, communicators: Communicators, is_leaving: bool
    ) -> None:
        self._communicators = communicators
        self.arrived: list[Operation] | None = None
        self.collective_messages: list[Operation] | None = None
        # The MPICH family's communicators get other contexts here, and must still be resolved.
        self._library = library if library.is_open_mpi else library.fresh()
        try:
            # In MPI_Finalize the MPICH family polls no more, so it has never touched the pages
            # in which later messages lie.
            self._library.emulator.borrows_pages = is_leaving and not library.is_open_mpi
            self._skip(EVENT_LOOPS)
            self._take_in()
        except EmulationError as error:
            # As when the copy was made in the middle of the rank's own progress.
            log.debug("could not take in new messages: %s", error)
            self._library = library.fresh()
            communicators.start_afresh()
        with Attempt("probe for messages", EmulationError):
            # Each of the many probes that find nothing would poll the network again.
            self._skip(PROGRESS_FUNCTIONS)
            for handle in list(communicators.addresses)[:MAX_COMMUNICATORS]:
                self._read(handle)

    def _take_in(self) -> None:
        """Let the copy take in new messages.

        A message may still lie in shared memory, which a probe that finds nothing empties.
        """
        library, abi = self._library, self._library.abi
        for _ in range(PROGRESS_ROUNDS):
            probe = (abi.any_source, UNUSED_TAG, abi.world, library.out, library.out + 64)
            library.call("Iprobe", *probe, steps=PROBE_STEPS)

    def _skip(self, functions: dict[str, str]) -> None:
        """Make the copy skip some functions, which are listed by a part of their file's path."""
        space = self._library.space
        for image in space.images:
            for file, function in functions.items():
                if file in image.path:
                    for symbol in binary_of(space, image).symbols_named(function):
                        self._library.emulator.skip_function(symbol.address)

    def _read(self, handle: int) -> None:
        library, communicators = self._library, self._communicators
        parent = communicators.parent_of(handle)
        if parent == handle:
            self.arrived = [
                *(self.arrived or ()),
                *self._drain(handle, handle, library.abi.any_tag, is_collective=False),
            ]
        if library.is_open_mpi:
            # A collective of one member sends nothing.
            tags = () if handle == library.abi.self else OPEN_MPI_COLLECTIVE_TAGS
            found = [message for tag in tags for message in self._drain(handle, handle, tag)]
        elif communicators.layout.context_fields:
            # Collectives use the next context, so give the copy of the communicator that one.
            for offset, size in communicators.layout.context_fields:
                at = communicators.addresses[handle] + offset
                library.emulator.write(at, to_bytes(library.emulator.word(at, size) + 1, size))
            found = list(self._drain(handle, parent, library.abi.any_tag))
        else:
            return
        self.collective_messages = [*(self.collective_messages or ()), *found]

    def _drain(
        self, handle: int, reported_as: int | None, tag: int, is_collective: bool = True
    ) -> Iterator[Operation]:
        library, sources = self._library, [self._library.abi.any_source]
        # Intel MPI of the MPI 3 era finds nothing for a probe from any source.
        if not library.is_open_mpi and not library.has("Bcast_init"):
            on = self._communicators.resolve(handle)
            sources += range(min(len(on.peers), MAX_SOURCES) if on else 0)
        for source in sources:
            yield from self._drain_from(source, handle, reported_as, tag, is_collective)

    def _drain_from(
        self, wanted: int, handle: int, reported_as: int | None, tag: int, is_collective: bool
    ) -> Iterator[Operation]:
        library, abi, communicators = self._library, self._library.abi, self._communicators
        status = library.out + 256
        for _ in range(MAX_MESSAGES):
            if not self._probe("Iprobe", wanted, tag, handle):
                return
            source, its_tag = library.integers(status + abi.source_in_status, 2)
            # Intel MPI 2021.3 lets a wildcard see a collective's message, and no exact tag does.
            is_exact = self._probe("Improbe", source, its_tag, handle)
            if not is_exact and not self._probe("Improbe", source, tag, handle):
                return
            if not is_exact and not is_collective:
                continue
            size = library.ask("Get_count", status, abi.byte)
            on = communicators.resolve(handle)
            index = communicators.index(communicators.resolve(reported_as))
            sender = on.world_rank(source) if on else None
            yield Operation("send", sender, its_tag, size if size >= 0 else None, index)

    def _probe(self, function: str, source: int, tag: int, handle: int) -> bool:
        """Say whether there is such a message.

        Its status goes 256 bytes into the room for results.
        """
        library = self._library
        flag, message, status = library.out + 128, library.out + 136, library.out + 256
        results = (flag, message, status) if function == "Improbe" else (flag, status)
        library.call(function, source, tag, handle, *results, steps=PROBE_STEPS)
        return bool(library.emulator.word(flag, 4))
