"""The layouts of a library's requests, and reading any request with them."""

import struct
from collections.abc import Sequence
from functools import cached_property

from hangscope.model.verbose import Attempt

from ....target.emulator import EmulationError
from ....words import from_bytes, to_bytes
from ...known_layouts import Layouts
from ...learned import ATTEMPTS, Learned
from ..communicators import CommunicatorLayout, Communicators
from ..library import RankLibrary
from .collectives import CollectiveLayout, learn_collectives
from .layouts import Completion, Kinds, Variant, learn_completion, learn_kind, learn_variants
from .persistent import PersistentLayout, first_word
from .reading import Pending, Reading
from .trials import POSTS, Header, Trials, own_header

MESSAGE_POSTS = ("Irecv", "Issend")
# Making these needs no network, so it works where a send does not.
PERSISTENT_POSTS = ("Recv_init", "Ssend_init")
# Open MPI has kept a request's state behind its completion, and then whether it is persistent.
_STATE = struct.Struct("8xI?")
_INACTIVE, _ACTIVE = 1, 2


class KnownRequests:
    """What is learned of a library's requests, once on each node.

    Its methods raise EmulationError.
    """

    def __init__(
        self,
        library: RankLibrary,
        layout: CommunicatorLayout,
        ranks: Sequence[int],
        known: Layouts,
    ) -> None:
        """Learn the layouts. `ranks` are those on this node, the library's own first."""
        self._layout, self._ranks, self._known = layout, ranks, known
        self._variants = {post: Learned[list[Variant]](f"MPI_{post}") for post in MESSAGE_POSTS}
        # Most jobs have neither of these, so they are learned when one is met.
        self._persistent: Learned[PersistentLayout] = Learned("persistent requests", attempts=1)
        self._collectives: CollectiveLayout | None = known.recall("collectives", CollectiveLayout)
        self._collective_attempts = ATTEMPTS
        copy = library.fresh()
        self._completion = known.get("completion", Completion, lambda: learn_completion(copy))
        self._kinds: Kinds | None = known.recall("kinds of request", Kinds)
        if not self._kinds:
            self._learn_kinds(library, copy)

    def _learn_kinds(self, library: RankLibrary, copy: RankLibrary) -> None:
        rank = self._ranks[0]
        headers = [own_header(copy, rank, post) for post in PERSISTENT_POSTS]
        for post in MESSAGE_POSTS:
            # Open MPI's kinds are the same for all peers, so its trials can wait for a request.
            if library.is_open_mpi:
                with Attempt(f"try MPI_{post} within the rank", EmulationError):
                    headers.append(own_header(copy, rank, post))
                    continue
                copy = library.fresh()
            variants, tried = self._try(library, self._ranks, post)
            self._variants[post].get(variants.copy)
            headers += tried
        self._kinds = learn_kind(library, headers)
        # In the MPICH family, requests depend on the network that this node has.
        if library.is_open_mpi and {header.post for header in headers} == set(POSTS):
            self._known.keep("kinds of request", self._kinds)

    def collectives(self, library: RankLibrary, rank: int) -> CollectiveLayout:
        """Return the layout of collectives. Trials that all failed are made again a few times."""
        if not self._collectives or (not self._collectives.headers and self._collective_attempts):
            self._collective_attempts -= 1
            root = (rank + 1) % self._layout.world_size
            self._collectives = learn_collectives(library.fresh(), root)
            is_whole = self._collectives.counter and (
                self._collectives.persistent_header or not library.has("Bcast_init")
            )
            if library.is_open_mpi and is_whole:
                self._known.keep("collectives", self._collectives)
        return self._collectives

    @cached_property
    def classes(self) -> list[int]:
        """Return the common addresses that a send or a receive of Open MPI begins with."""
        return list(self._kinds.posts) if self._kinds else []

    def is_message(self, library: RankLibrary, address: int) -> bool:
        """Say whether an address holds a send or a receive that is not persistent."""
        return bool(self._posts(library, address) & set(MESSAGE_POSTS))

    def is_complete(self, library: RankLibrary, address: int) -> bool:
        offset, size, value, pointer = self._completion
        at = address + offset if pointer is None else library.space.word(address + pointer)
        return bool(at) and library.space.word(at or 0, size) == value

    def is_pending(self, library: RankLibrary, address: int) -> bool:
        """Say whether an object that was found without a handle, and so may be free, is a pending
        request.
        """
        if library.is_open_mpi and self._state(library, address)[0] != _ACTIVE:
            return False
        return not self.is_complete(library, address)

    def is_unstarted(self, library: RankLibrary, address: int, rank: int) -> bool:
        """Say whether it is a persistent request that is not active."""
        if library.is_open_mpi:
            return self._state(library, address) == (_INACTIVE, True)
        if self.is_message(library, address):
            return False
        if self._posts(library, address):
            is_complete = self.is_complete(library, address)
            layout = self._persistent_layout(library, rank) if is_complete else None
            return bool(layout and layout.is_unstarted(library, address))
        # The library keeps a stock of complete requests of other kinds, with no communicator.
        if not library.has("Bcast_init") or not self._holds_pointers(library, address):
            return False
        found = self.collectives(library, rank)
        is_persistent = self._kind_at(library, address) == self._kind(
            library, found.persistent_header
        )
        return is_persistent and first_word(library, address, found.started_offsets, 8) == 0

    def read(self, library: RankLibrary, communicators: Communicators, address: int) -> Pending:
        """Return all that can be read of the request at an address. The copy may be changed."""
        posts = self._posts(library, address)
        if not posts.isdisjoint(MESSAGE_POSTS):  # a second look might find it freed
            candidates = [
                variant
                for post in MESSAGE_POSTS
                if post in posts
                for variant in self._variants_of(library, communicators.rank, post)
            ]
            found = Reading(library, communicators, address).read(candidates)
            return found._replace(kind=POSTS[min(posts)])
        if posts:
            layout = self._persistent_layout(library, communicators.rank)
            kind = POSTS[min(posts)]
            return layout.read(library, address, kind) if layout else Pending(kind)
        collectives = self.collectives(library, communicators.rank)
        if not self._is_like_any(library, address, collectives.headers):
            return Pending()
        pointers = {library.space.word(address + at) for at in collectives.communicator_offsets}
        pointer = pointers.pop() if len(pointers) == 1 else None
        on = library.handle_at(pointer) if pointer else None
        return Pending(communicator=on, is_collective=True)

    def is_unexpected(self, library: RankLibrary, address: int, pending: Pending) -> bool:
        """Say whether a request is really a message that has come.

        The MPICH family keeps a message that came with no receive for it in a request like a
        receive's. Only a real receive can be cancelled. Raises EmulationError.
        """
        if library.is_open_mpi or pending.kind != "recv" or not pending.in_request:
            return False
        if "any" in (pending.peer, pending.tag):
            return False
        library.emulator.write(library.out, to_bytes(library.handle_at(address)))
        library.call("Cancel", library.out)
        offset, size, value, _ = self._completion
        return library.emulator.word(address + offset, size) != value

    def _variants_of(self, library: RankLibrary, rank: int, post: str) -> list[Variant]:
        ranks = list(dict.fromkeys([rank, *self._ranks]))
        return self._variants[post].get(lambda: self._learn_variants(library, ranks, post)) or []

    def _learn_variants(self, library: RankLibrary, ranks: list[int], post: str) -> list[Variant]:
        what = f"MPI_{post} among {self._layout.world_size} ranks"
        variants: list[Variant] = self._known.recall(what, list[Variant])
        if not variants:
            variants = self._try(library, ranks, post)[0]
            if library.is_open_mpi and _hold_for_any_rank(variants, post):
                self._known.keep(what, variants)
        return variants

    def _try(
        self, library: RankLibrary, ranks: Sequence[int], post: str
    ) -> tuple[list[Variant], list[Header]]:
        """Make trial requests in a fresh copy, so that the sends do not meet the receives."""
        trials = Trials(library, self._layout, ranks)
        done = trials.run(post)
        variants = learn_variants(library, trials, done, self._layout.world_size)
        return variants, [trial.header for trial in done]

    def _is_like_any(self, library: RankLibrary, address: int, headers: list[bytes]) -> bool:
        if library.is_open_mpi:  # by its class, even where messages could not be told apart
            own = library.space.common(library.space.word(address) or 0)
            return own in [from_bytes(header[:8]) for header in headers]
        kind = self._kind_at(library, address)
        return kind is not None and kind in [self._kind(library, header) for header in headers]

    def _persistent_layout(self, library: RankLibrary, rank: int) -> PersistentLayout | None:
        size = self._layout.world_size
        return self._persistent.get(lambda: PersistentLayout(library.fresh(), size, rank))

    def _holds_pointers(self, library: RankLibrary, address: int) -> bool:
        after_completion = address + self._completion.offset + 8
        words = (library.space.word(after_completion + at) or 0 for at in range(0, 32, 8))
        return any(map(library.is_pointer, words))

    def _state(self, library: RankLibrary, address: int) -> tuple[int, bool]:
        data = library.space.read(address + self._completion.offset, _STATE.size)
        return _STATE.unpack(data) if len(data) == _STATE.size else (0, False)

    def _posts(self, library: RankLibrary, address: int) -> set[str]:
        kind = self._kind_at(library, address)
        return self._kinds.posts.get(kind, set()) if self._kinds and kind is not None else set()

    def _kind_at(self, library: RankLibrary, address: int) -> int | None:
        return self._kind(library, library.space.read(address, 32))

    def _kind(self, library: RankLibrary, header: bytes) -> int | None:
        if not self._kinds:
            return None
        offset, size, _ = self._kinds
        word = from_bytes(header[offset : offset + size])
        return library.space.common(word) if size == 8 else word


def _hold_for_any_rank(variants: list[Variant], post: str) -> bool:
    """Say whether every trial succeeded, and found fields that no one peer was needed for."""
    wildcards = {(variant.any_source, variant.any_tag) for variant in variants}
    is_whole = len(wildcards) == (4 if POSTS[post] == "recv" else 1)
    return is_whole and all(v.tag and v.communicator and (v.peer or v.any_source) for v in variants)
