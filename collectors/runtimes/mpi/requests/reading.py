"""Reading one send or receive, with the layout that fits it best."""

from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple, TypeVar

from ..communicators import Communicators
from ..library import RankLibrary
from .layouts import Field, Variant
from .trials import OBJECT, POSTS, Anchor, Kind, entry_found_by_cancel

Known = TypeVar("Known")


class Pending(NamedTuple):
    kind: Kind | None = None
    peer: int | Literal["any"] | None = None  # in its communicator
    tag: int | Literal["any"] | None = None
    communicator: int | None = None  # a handle
    world_peer: int | None = None
    is_internal: bool | None = None  # a message of a collective, not one of the program's
    is_collective: bool = False
    in_request: bool = False  # its envelope is in the request, not in a network library's record


class Reading:
    """Reads one request with the layouts that were learned."""

    def __init__(self, library: RankLibrary, communicators: Communicators, address: int) -> None:
        self._library, self._communicators, self._address = library, communicators, address
        self._base = cache(self._locate)

    def read(self, candidates: list[Variant]) -> Pending:
        """Return the request's fields.

        `candidates` are the layouts of its kind, and a field is known if the best ones agree.
        """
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
        # Open MPI's own tags are negative, which looks like a wildcard and is none.
        plain = [self._read_as(v) for v in located if not (v.any_tag or v.any_source)]
        internal = [found for found in plain if isinstance(found.tag, int) and found.tag < -1]
        readings = internal or [self._read_as(variant) for variant in best]
        return Pending(
            kind,
            _agreed(reading.peer for reading in readings),
            _agreed(reading.tag for reading in readings),
            _agreed(reading.communicator for reading in readings),
            _agreed(reading.world_peer for reading in readings),
            _agreed(reading.is_internal for reading in readings),
            in_request=bool(best) and all(variant.anchor == OBJECT for variant in best),
        )

    def _locate(self, anchor: Anchor) -> int | None:
        if anchor.way == "cancel":
            handle = self._library.handle_at(self._address)
            return entry_found_by_cancel(self._library, handle, self._address + anchor.offset)
        if anchor == OBJECT:
            return self._address
        return self._library.space.word(self._address + anchor.offset)

    def _beats(self, ours: Variant, theirs: Variant) -> bool:
        """Say whether the request is more like the first of two layouts, where they differ.

        Two that keep their tag in one record differ only in their wildcards, which lie beside it.
        """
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
        """Say whether the request has a variant's wildcards.

        A wildcard leaves the field that it replaces with one fixed value. Winning a comparison is
        not enough, since the right variant may not have been learned.
        """
        if not variant.tag or not (variant.any_source or variant.any_tag):
            return True
        tag, base = variant.tag[0], self._base(variant.anchor) or 0
        in_tag = range(tag.shift // 8, (tag.shift + tag.bits + 7) // 8)
        # The source's low byte is the first that is not the tag's.
        in_source = [byte for byte in range(8) if byte not in in_tag][:1]
        wanted = list(in_tag[:2]) if variant.any_tag else []
        if variant.any_source:
            wanted += in_source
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

        library = self._library
        pointer, context = field(variant.communicator, OBJECT), field(variant.context)
        communicator = library.handle_at(pointer) if pointer else None
        tag = field(variant.tag)
        if library.is_open_mpi:
            is_negative = field([f._replace(shift=f.shift + f.bits, bits=1) for f in variant.tag])
            if tag is not None and is_negative:
                tag -= 1 << variant.tag[0].bits
            is_internal = None if tag is None else tag < -1
        else:
            # A communicator's collectives use the odd context that follows its own.
            is_internal = None if context is None else context % 2 == 1
            if not communicator and context is not None:
                communicator = self._communicators.with_context(context - context % 2)
        if variant.any_source or variant.any_tag:
            is_internal = False
        return Pending(
            peer="any" if variant.any_source else field(variant.peer),
            tag="any" if variant.any_tag else tag,
            communicator=communicator,
            world_peer=variant.only_peer,
            is_internal=is_internal,
        )


def _has(library: RankLibrary, address: int, trait: int) -> bool:
    if trait <= 0xFF:
        return library.space.word(address, 1) == trait
    return library.space.common(library.space.word(address) or 0) == trait


def _agreed(values: Iterable[Known | None]) -> Known | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
