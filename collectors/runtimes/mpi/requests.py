"""Reading a rank's pending requests, with layouts that are learned once a node."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeVar

from .communicators import Communicators
from .layouts import Field, Variant, learn_completion, learn_kind, learn_variants
from .library import RankLibrary
from .trials import OBJECT, POSTS, Anchor, Header, Kind, Trials, entry_found_by_cancel

MAX_REQUESTS = 512
MPICH_KIND_BITS = 0x3C000000

Known = TypeVar("Known")


class Pending(NamedTuple):
    kind: Kind | None = None
    peer: int | Literal["any"] | None = None  # in its communicator
    tag: int | Literal["any"] | None = None
    communicator: int | None = None  # a handle
    world_peer: int | None = None


class Requests:
    """Its methods raise EmulationError."""

    def __init__(self, library: RankLibrary, communicators: Communicators, ranks: Sequence[int]):
        self._communicators = communicators
        self._completion = learn_completion(library.fresh())
        self._variants: list[Variant] = []
        self._headers: list[Header] = []
        self._learn(library, ranks, "Irecv", "Issend")
        self._knows_persistent = False

    def pending(
        self, library: RankLibrary, handles: list[int], ranks: Sequence[int]
    ) -> list[Pending]:
        abi = library.abi
        # A predefined request is one that was complete from the start.
        live = [h for h in handles if h != abi.null_request and not library.predefined(h)]
        addresses = library.objects(live[:MAX_REQUESTS], "Request_get_status")
        incomplete = [
            (handle, address)
            for handle, address in zip(live, addresses, strict=False)
            if not address or not self._is_complete(library, address)
        ]
        if not self._knows_persistent and any(
            a and not self._candidates(library, a) for _, a in incomplete
        ):
            self._knows_persistent = True
            self._learn(library, ranks, "Recv_init", "Ssend_init")
        by_context = cache(lambda context: self._communicators.with_context(library, context))
        found = [
            Reading(library, handle, address, by_context).read(self._candidates(library, address))
            if address
            else Pending()
            for handle, address in incomplete
        ]
        return found + [Pending()] * (len(live) > MAX_REQUESTS)

    def among(self, library: RankLibrary, words: set[int], ranks: Sequence[int]) -> list[Pending]:
        """The pending requests that some of these words point to."""
        handles = []
        for address in words:
            if self._posts(library, address) & {"Irecv", "Issend"}:
                is_pointer = library.abi.handle_size == 8
                handle = address if is_pointer else library.space.word(address, 4) or 0
                if is_pointer or handle & MPICH_KIND_BITS == library.abi.null_request:
                    handles.append(handle)
        return self.pending(library, handles, ranks)

    def _learn(self, library: RankLibrary, ranks: Sequence[int], *posts: str) -> None:
        size = self._communicators.world_size
        for post in posts:
            # Each in a fresh copy, or the sends would meet the receives.
            trials = Trials(library, self._communicators, ranks)
            self._headers = self._headers or trials.unstarted()
            done = trials.run(post)
            self._variants += learn_variants(library, trials, done, size)
            self._headers += [trial.header for trial in done]
        self._kinds = learn_kind(library, self._headers)

    def _is_complete(self, library: RankLibrary, address: int) -> bool:
        offset, size, value, pointer = self._completion
        at = address + offset if pointer is None else library.space.word(address + pointer)
        return bool(at) and library.space.word(at or 0, size) == value

    def _posts(self, library: RankLibrary, address: int) -> set[str]:
        if not self._kinds:
            return set()
        offset, size, posts = self._kinds
        word = library.space.word(address + offset, size) or 0
        return posts.get(library.space.common(word) if size == 8 else word, set())

    def _candidates(self, library: RankLibrary, address: int) -> list[Variant]:
        posts = self._posts(library, address)
        return [variant for variant in self._variants if variant.post in posts]


class Reading:
    """Of one request."""

    def __init__(
        self,
        library: RankLibrary,
        handle: int,
        address: int,
        by_context: Callable[[int], int | None],
    ):
        self._library, self._handle, self._address = library, handle, address
        self._by_context = by_context
        self._base = cache(self._locate)

    def read(self, candidates: list[Variant]) -> Pending:
        kind = _agreed(POSTS[variant.post] for variant in candidates)
        likely = [
            variant
            for variant in candidates
            if not any(o.anchor != variant.anchor and self._beats(o, variant) for o in candidates)
        ]
        located = [variant for variant in likely if self._base(variant.anchor)]
        # A record that cancelling found is certainly live; the request's own fields may be stale.
        located = [variant for variant in located if variant.anchor.way == "cancel"] or located
        best = [
            variant
            for variant in located
            if self._has_wildcards_of(variant)
            and not any(o.anchor == variant.anchor and self._beats(o, variant) for o in located)
        ]
        readings = [self._read_as(variant) for variant in best]
        return Pending(
            kind,
            _agreed(reading.peer for reading in readings),
            _agreed(reading.tag for reading in readings),
            _agreed(reading.communicator for reading in readings),
            _agreed(reading.world_peer for reading in readings),
        )

    def _locate(self, anchor: Anchor) -> int | None:
        if anchor.way == "cancel":
            return entry_found_by_cancel(self._library, self._handle, self._address + anchor.offset)
        return (
            self._library.space.word(self._address + anchor.offset)
            if anchor != OBJECT
            else self._address
        )

    def _beats(self, ours: Variant, theirs: Variant) -> bool:
        """Where the two differ, whether the request is more like the first. Two that keep their
        tag in one record differ only in their wildcards, which lie beside it."""
        near = range(ours.tag[0].offset - 8, ours.tag[0].offset + 16) if ours.tag else ()
        anchor = ours.anchor if ours.anchor == theirs.anchor else OBJECT
        base, lead = self._base(anchor) or 0, 0
        for (where, offset), value in ours.traits.items():
            other = theirs.traits.get((where, offset), value)
            if (
                other != value
                and where == anchor
                and (ours.anchor != theirs.anchor or offset in near)
            ):
                lead += _has(self._library, base + offset, value)
                lead -= _has(self._library, base + offset, other)
        return lead > 0

    def _has_wildcards_of(self, variant: Variant) -> bool:
        """A wildcard leaves the field that it replaces with one fixed value. Winning a comparison
        is not enough, since the right variant may not have been learned."""
        if not variant.tag or not (variant.any_source or variant.any_tag):
            return True
        tag, base = variant.tag[0], self._base(variant.anchor) or 0
        in_tag = range(tag.shift // 8, (tag.shift + tag.bits + 7) // 8)
        # The source's low byte is the first that is not the tag's.
        in_source = [byte for byte in range(8) if byte not in in_tag][:1]
        wanted = [*in_tag[:2]] * variant.any_tag + in_source * variant.any_source
        places = ((variant.anchor, tag.offset + byte) for byte in wanted)
        return all(
            _has(self._library, base + p[1], variant.traits[p])
            for p in places
            if p in variant.traits
        )

    def _read_as(self, variant: Variant) -> Pending:
        def field(fields: list[Field], anchor: Anchor = variant.anchor) -> int | None:
            words = (
                (f, self._library.space.word((self._base(anchor) or 0) + f.offset)) for f in fields
            )
            return _agreed(None if word is None else f.extract(word) for f, word in words)

        communicator = field(variant.communicator, OBJECT)
        if communicator and self._library.abi.handle_size == 4:
            communicator = self._library.space.word(communicator, 4)
        if not communicator and (context := field(variant.context)) is not None:
            communicator = self._by_context(context)
        return Pending(
            peer="any" if variant.any_source else field(variant.peer),
            tag="any" if variant.any_tag else field(variant.tag),
            communicator=communicator,
            world_peer=variant.only_peer,
        )


def _has(library: RankLibrary, address: int, trait: int) -> bool:
    if trait <= 0xFF:
        return library.space.word(address, 1) == trait
    return library.space.common(library.space.word(address) or 0) == trait


def _agreed(values: Iterable[Known | None]) -> Known | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
