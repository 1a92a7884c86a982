"""Where a library keeps a request's kind, peer, tag and communicator, learned from marked trials.

One library has several layouts: for a peer on this node or another, with a wildcard or without.
Each is a Variant, known by the bytes that all its trials share.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....target.emulator import EmulationError
from ....words import WORD_MASK
from ..library import RankLibrary
from .trials import (
    HEADER_BYTES,
    OBJECT,
    POSTS,
    Anchor,
    Header,
    Trial,
    Trials,
    anchors_of,
    reach_of,
)

PEER_BITS = CONTEXT_BITS = 16
NEIGHBOURHOOD = (0, -8, 8)  # the peer and the context lie beside the tag

Traits = dict[tuple[Anchor, int], int]  # a byte at an offset, or a whole pointer to code or a class


class Field(NamedTuple):
    offset: int  # of an aligned word
    shift: int
    bits: int

    def extract(self, word: int) -> int:
        return word >> self.shift & (1 << self.bits) - 1


class Variant(NamedTuple):
    post: str
    any_source: bool
    any_tag: bool
    anchor: Anchor
    traits: Traits
    tag: list[Field]
    peer: list[Field]
    context: list[Field]
    communicator: list[Field]  # a pointer, in the request itself
    only_peer: int | None  # a world rank, where no other rank is reached this way


class Kinds(NamedTuple):
    offset: int
    size: int
    posts: dict[int, set[str]]


class Completion(NamedTuple):
    offset: int
    size: int
    value: int  # once complete
    pointer: int | None  # to that word, as an offset; a persistent request redirects it


def learn_completion(library: RankLibrary) -> Completion:
    """Return the last word of the request that MPI_Grequest_complete changes."""
    emulator = library.emulator
    handle = library.ask_handle("Grequest_start", *[library.out + 2048] * 4)
    address = library.address_of("Request", handle)
    if not address:
        raise EmulationError("the request was not found")
    before = emulator.read(address, reach_of(OBJECT).stop)
    writes: list[tuple[int, int]] = []
    with emulator.watching(lambda at, size: writes.append((at - address, size)), writes=True):
        library.call("Grequest_complete", handle)
    after = emulator.read(address, len(before))
    for at, size in reversed(writes):
        old, value = (int.from_bytes(data[at : at + size], "little") for data in (before, after))
        # A flag or a count of what is outstanding, not the count of references that falls to 1.
        if at >= 0 and {old, value} == {0, 1}:
            pointer = before.find((address + at).to_bytes(8, "little"))
            return Completion(at, size, value, pointer if pointer >= 0 else None)
    raise EmulationError("completion changed nothing")


def learn_variants(
    library: RankLibrary, trials: Trials, done: list[Trial], world_size: int
) -> list[Variant]:
    abi = library.abi
    anchors = {t.peer: _anchor_of_tag(t, trials.tag_bits) for t in done if t.tag != abi.any_tag}
    groups: dict[tuple[Anchor | None, bool], list[Trial]] = defaultdict(list)
    for trial in done:
        if trial.peer in anchors and (anchors[trial.peer] or OBJECT) in anchors_of(trial):
            groups[anchors[trial.peer], trial.peer == abi.any_source].append(trial)

    variants = []
    for (anchor, any_source), group in groups.items():
        marked = [trial for trial in group if trial.tag != abi.any_tag]
        at = anchor or OBJECT
        tag = _fields(marked, at, reach_of(at), trials.tag_bits, lambda t: t.tag) if anchor else []
        near = sorted({field.offset + step for field in tag for step in NEIGHBOURHOOD})
        peers = {trial.peer for trial in group}
        bits = max(PEER_BITS, (world_size - 1).bit_length())
        peer = _beside(group, at, near, bits, lambda t: t.peer)
        context = _beside(group, at, near, CONTEXT_BITS, lambda t: t.context)
        pointer = _fields(group, OBJECT, reach_of(OBJECT), 64, lambda _: trials.world or -1)
        tried_all = len(anchors.keys() - {abi.any_source}) == world_size
        alone = tried_all and anchor and len(peers) == 1 and not any_source
        only_peer = group[0].peer if alone else None
        for any_tag in (False, True):
            alike = [trial for trial in group if (trial.tag == abi.any_tag) == any_tag]
            if len(alike) > 1:
                traits = _shared_traits(library, alike, at)
                variants.append(
                    Variant(
                        group[0].post,
                        any_source,
                        any_tag,
                        at,
                        traits,
                        tag,
                        peer,
                        context,
                        pointer,
                        only_peer,
                    )
                )
    return variants


def learn_kind(library: RankLibrary, headers: Sequence[Header]) -> Kinds | None:
    """Return the first word that is fixed for each way of posting, and tells sends from receives: a
    type code, or a pointer to a class.

    A request of a kind that was not tried has another value.
    """
    for size in (8, 4):
        for offset in range(0, HEADER_BYTES, size):
            posts: dict[int, set[str]] = defaultdict(set)
            for post, data in headers:
                word = int.from_bytes(data[offset : offset + size], "little")
                posts[word].add(post)
            is_fixed = sum(map(len, posts.values())) == len({header.post for header in headers})
            is_telling = len(posts) > 1 and all(
                len({POSTS[p] for p in ps}) == 1 for ps in posts.values()
            )
            if is_fixed and is_telling and (size == 4 or all(map(library.space.image_at, posts))):
                return Kinds(offset, size, dict(posts))
    return None


def _anchor_of_tag(trial: Trial, bits: int) -> Anchor | None:
    """Return the way to the record that holds a trial's tag.

    A send's record elsewhere is reused as the message travels, so it proves nothing.
    """
    for anchor in anchors_of(trial) if POSTS[trial.post] == "recv" else [OBJECT]:
        if _fields([trial], anchor, reach_of(anchor), bits, lambda found: found.tag):
            return anchor
    return None


def _beside(
    trials: Sequence[Trial],
    anchor: Anchor,
    near: Sequence[int],
    bits: int,
    mark: Callable[[Trial], int],
) -> list[Field]:
    """Return the places of a mark that varies: near the tag, or failing that in the
    request itself."""
    if len({mark(trial) for trial in trials}) < 2:
        return []
    fields = _fields(trials, anchor, near, bits, mark)
    if fields or anchor != OBJECT or not near:
        return fields
    return [f for f in _fields(trials, anchor, reach_of(anchor), bits, mark) if f.shift % 16 == 0]


def _fields(
    trials: Sequence[Trial],
    anchor: Anchor,
    offsets: Sequence[int],
    bits: int,
    mark: Callable[[Trial], int],
) -> list[Field]:
    """Return the places that hold the mark in every trial."""
    fields, mask = None, (1 << bits) - 1
    for trial in trials:
        base, wanted = anchors_of(trial)[anchor], mark(trial)
        if fields is None:
            written = ((offset, trial.words.get(base + offset)) for offset in offsets)
            fields = [
                Field(offset, shift, bits)
                for offset, word in written
                if word is not None and word >= wanted
                for shift in range(65 - bits)
                if (word >> shift) & mask == wanted
            ]
        fields = [
            field
            for field in fields
            if field.extract(trial.words.get(base + field.offset, ~wanted)) == wanted
            and field.extract(trial.masks.get(base + field.offset, 0)) & 1
        ]
    return fields or []


def _shared_traits(library: RankLibrary, trials: Sequence[Trial], anchor: Anchor) -> Traits:
    first, *rest = (_traits(library, trial, anchor) for trial in trials)
    return {
        place: value for place, value in first.items() if all(t.get(place) == value for t in rest)
    }


def _traits(library: RankLibrary, trial: Trial, anchor: Anchor) -> Traits:
    traits = {}
    bases = anchors_of(trial)
    for where in {OBJECT, anchor}:
        for offset in reach_of(where):
            word, mask = (
                trial.words.get(bases[where] + offset),
                trial.masks.get(bases[where] + offset, 0),
            )
            if word is None:
                continue
            common = library.space.common(word)
            if mask == WORD_MASK and common != word:
                traits[where, offset] = common
            elif mask != WORD_MASK or not library.is_pointer(word):
                written = (byte for byte in range(8) if mask >> 8 * byte & 0xFF)
                traits |= {(where, offset + byte): word >> 8 * byte & 0xFF for byte in written}
    return traits
