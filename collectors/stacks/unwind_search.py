"""Unwinding a stack whose registers are not known, from each return address that it holds."""

from collections.abc import Iterator
from itertools import islice, pairwise

from hangscope.model.syscalls import UNKNOWN

from ..arch.registry import HOST
from ..target.address_space import AddressSpace
from ..target.interface import STACK_BYTES, Snapshot
from ..target.stack_changes import StackChanges
from ..words import WORD_BYTES
from .arguments import analyses_of
from .unwind import RawFrame, Unwinder, is_complete

MAX_STARTS, NEAR_RECORDS = 64, 6
MAX_FRAME_BYTES = 16 << 20
# How well a call instruction fits the frame beneath it. A tail jump also calls another function.
CALLS_IT, CALLS_BY_POINTER, CALLS_ANOTHER = 2, 1, -2


def find_live_frames(
    unwinder: Unwinder, space: AddressSpace, changes: StackChanges
) -> tuple[Snapshot, list[RawFrame]] | None:
    """Returns the frames above the deepest change, and a copy of the stack that they lie in.

    The innermost function is missing, since only a register tells where the thread is in it.
    """
    snapshot = _trusted_copy(space, changes)
    words = memoryview(snapshot.stack).cast("Q")
    first = max(1, (min(changes.changed) - changes.start) // WORD_BYTES)
    starts = [at for at in range(first, len(words)) if _is_in_function(space, words[at])]
    chains: list[list[RawFrame]] = []
    written: list[list[RawFrame]] = []  # those with a return address that was seen to change
    for at in starts[:MAX_STARTS]:
        slot = changes.start + WORD_BYTES * at
        found = [chain for chain in chains if _holds(chain, space.common(words[at]), slot)]
        if not found:
            frames = _unwind_from(unwinder, space, snapshot, slot, words[at], words[at - 1])
            found = [frames] if frames else []
            chains += found
        if slot in changes.changed:
            written += found
    # What is left of a call into libc can pass for the start of a thread, which lies above it all.
    top = max(map(_outermost_address, chains), default=0)
    chains, written = (
        [c for c in found if _outermost_address(c) == top] for found in (chains, written)
    )
    # A chain with a return address that was written just now needs no other proof.
    rivals = written or [_as_far_as_called(space, chain) for chain in chains]
    rivals.sort(key=lambda chain: _score(space, chain), reverse=True)
    if not rivals or (not written and _is_disputed(space, rivals)):
        return None
    return snapshot, _with_library_callee(space, rivals[0])


def find_outer_frames(
    unwinder: Unwinder,
    space: AddressSpace,
    snapshot: Snapshot,
    partial: list[RawFrame],
    records: int = MAX_STARTS,
) -> list[RawFrame]:
    """Completes the stack of a sleeping thread, whose frame pointer /proc does not give.

    It tries each frame record above the last known frame, and prefers one whose caller really calls
    that frame's function.
    """
    # Where only a register has the return address, the first record leads past the caller.
    lacks_caller = bool(HOST.link_register) and len(partial) == 1
    by_pointer, by_tail_jump = None, None
    start = partial[-1].registers.get(HOST.sp, snapshot.registers[HOST.sp])
    for slot in islice(_return_slots_above(space, start), records):
        registers = snapshot.registers | {HOST.fp: slot - WORD_BYTES}
        frames = unwinder.unwind(space, snapshot._replace(registers=registers))
        if len(frames) <= len(partial):
            continue
        *outer_fits, fit = _fits_from_outside(space, frames[len(partial) - 1 :])
        if fit == CALLS_IT:
            return frames
        if outer_fits and is_complete(space, frames):
            if fit == CALLS_BY_POINTER or lacks_caller:
                by_pointer = by_pointer or frames
            elif CALLS_ANOTHER not in outer_fits:
                by_tail_jump = by_tail_jump or frames
    guesses = [frames for frames in (by_pointer, by_tail_jump) if frames]
    return max(guesses, key=len, default=partial)


def _return_slots_above(space: AddressSpace, start: int) -> Iterator[int]:
    """Yields the addresses of the words that point into code, up to the stack's end."""
    lowest, highest = space.images[0].start, space.images[-1].end
    for mapping in space.mappings_between(start, start + 1):
        end = min(mapping.end, start + MAX_FRAME_BYTES)
        for low in range(start + WORD_BYTES, end, STACK_BYTES):
            data = space.read(low, min(STACK_BYTES, end - low))
            for at, word in enumerate(memoryview(data[: len(data) & -WORD_BYTES]).cast("Q")):
                if lowest <= word & HOST.address_mask < highest and _is_in_function(space, word):
                    yield low + WORD_BYTES * at


def _outermost_address(frames: list[RawFrame]) -> int:
    return frames[-1].registers.get(HOST.sp, 0)


def _score(space: AddressSpace, frames: list[RawFrame]) -> int:
    return sum(_fits_from_outside(space, frames))


def _as_far_as_called(space: AddressSpace, frames: list[RawFrame]) -> list[RawFrame]:
    """Drops the frames under a call that cannot have led to them, such as an earlier MPI call's."""
    analyses = analyses_of(space)
    for at in range(len(frames) - 1, 0, -1):
        inner, called = frames[at - 1], space.called_address(frames[at].pc)
        if called and space.image_at(called) != inner.image:
            jumps = analyses.tail_targets(called, False) if analyses else {}
            if inner.image not in map(space.image_at, jumps):
                return frames[at:]
    return frames


def _is_disputed(space: AddressSpace, rivals: list[list[RawFrame]]) -> bool:
    """Tells whether a chain that enters another file from elsewhere fits as well as the first."""

    def crossings(frames: list[RawFrame]) -> list[int]:
        return [outer.pc for inner, outer in pairwise(frames) if inner.image != outer.image][::-1]

    best, *others = rivals
    close = (chain for chain in others if _score(space, best) - _score(space, chain) < CALLS_IT)
    pairs = (zip(crossings(best), crossings(chain), strict=False) for chain in close)
    return any(ours != theirs for pair in pairs for ours, theirs in pair)


def _with_library_callee(space: AddressSpace, frames: list[RawFrame]) -> list[RawFrame]:
    """Adds the innermost function, where it is a library's and the call instruction names it."""
    called = space.called_address(frames[0].pc)
    image = space.image_at(called) if called else None
    if not called or image in (None, frames[0].image):
        return frames
    return [RawFrame(called + 1, False, image, {}), *frames]


def _trusted_copy(space: AddressSpace, changes: StackChanges) -> Snapshot:
    """A word that changes may have been written by another function than the frame names."""
    words = memoryview(bytearray(changes.stack)).cast("Q")
    stack = range(changes.start, changes.start + len(changes.stack))
    for address in changes.changed:
        at = (address - changes.start) // WORD_BYTES
        is_frame_pointer = words[at] in stack and at + 1 < len(words)
        if not _is_in_function(space, words[at + is_frame_pointer]):
            words[at] = UNKNOWN
    return Snapshot(dict.fromkeys(HOST.registers, UNKNOWN), changes.start, words.tobytes(), None)


def _is_in_function(space: AddressSpace, word: int) -> bool:
    """Tells a possible return address from data, and from a pointer to a function's start."""
    address = space.common(word)
    if not space.image_at(address):
        return False
    real = space.real(address)
    is_code = any("x" in mapping.permissions for mapping in space.mappings_between(real, real + 1))
    return is_code and space.function_at(address) != address


def _holds(chain: list[RawFrame], pc: int, slot: int) -> bool:
    return any(
        frame.pc == pc and inner.registers.get(HOST.sp, 0) <= slot < frame.registers.get(HOST.sp, 0)
        for inner, frame in pairwise(chain)
    )


def _unwind_from(
    unwinder: Unwinder, space: AddressSpace, snapshot: Snapshot, slot: int, pc: int, below: int
) -> list[RawFrame] | None:
    """`below` is the word under the return address, where a frame record has the frame pointer."""
    has_record = slot < below < slot + len(snapshot.stack)
    if HOST.return_slot_depth is not None:
        known = {HOST.sp: slot + HOST.return_slot_depth}
        guesses = [known, known | {HOST.fp: below}] if has_record else [known]
    else:
        guesses = [{HOST.sp: below, HOST.fp: below}] if has_record else []
    for guess in guesses:
        # One byte back lies in the call, whose unwind rule is the one that holds.
        registers = snapshot.registers | guess | {HOST.pc: space.real(space.common(pc)) - 1}
        start = snapshot._replace(registers=registers)
        frames = unwinder.unwind(space, start)
        if guess is guesses[-1] and not is_complete(space, frames):
            frames = find_outer_frames(unwinder, space, start, frames, NEAR_RECORDS)
        if len(frames) > 1 and is_complete(space, frames) and all(f.image for f in frames):
            return [frames[0]._replace(pc=frames[0].pc + 1, exact=False), *frames[1:]]
    return None


def _fits_from_outside(space: AddressSpace, frames: list[RawFrame]) -> list[int]:
    """What is left of an earlier call unwinds as well as a live one, but was not called there."""
    fits = []
    for inner, outer in pairwise(frames):
        called = space.called_address(outer.pc)
        if called is None:
            fits.append(CALLS_BY_POINTER)
        else:
            fits.append(CALLS_IT if called == space.function_at(inner.pc - 1) else CALLS_ANOTHER)
    return fits[::-1]
