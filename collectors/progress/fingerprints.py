"""What a later sample of a thread is compared with, to tell whether it has moved.

Only real addresses go in: common ones change when the worker is replaced.
"""

import zlib
from itertools import pairwise

from ..stacks.unwind import RawFrame
from ..target.address_space import AddressSpace
from ..words import WORD_BYTES, from_bytes, to_bytes
from ..worker_results import Fingerprint, ReturnSlot

MAX_FRAMES = 64
FRAME_BYTES = 16 << 10


def fingerprint_of_place(space: AddressSpace, frames: list[RawFrame]) -> Fingerprint:
    """For a thread outside any call. A wait that retries keeps a new deadline in its frames."""
    return Fingerprint(hash(tuple(space.real(frame.pc) for frame in frames)), {})


def fingerprint_of_caller(space: AddressSpace, frames: list[RawFrame]) -> Fingerprint:
    """Covers the places, contents and saved registers of the frames that made a call."""
    architecture, checksum = space.architecture, 0
    for frame, outer in pairwise(frames[:MAX_FRAMES]):
        checksum = zlib.crc32(to_bytes(space.real(frame.pc)), checksum)
        low, high = frame.registers.get(architecture.sp, 0), outer.registers.get(architecture.sp, 0)
        size = max(0, min(high - low, FRAME_BYTES))
        for start in {low, high - size}:  # both ends of a large frame
            checksum = zlib.crc32(space.read(start, size), checksum)
    known = frames[0].registers
    saved = {name: space.real(known[name]) for name in architecture.callee_saved if name in known}
    return Fingerprint(checksum, saved)


def return_slot_of(space: AddressSpace, callee: RawFrame, caller: RawFrame) -> ReturnSlot | None:
    """Where the call that a frame made keeps its return address, if it is on the stack."""
    architecture = space.architecture
    sp = caller.registers.get(architecture.sp)
    if sp is not None and architecture.return_slot_depth is not None:
        return ReturnSlot(sp - architecture.return_slot_depth, to_bytes(space.real(caller.pc)))
    # The callee has saved the link register in its frame record, perhaps with a signature.
    record = callee.registers.get(architecture.fp, 0)
    is_own = sp is not None and callee.registers.get(architecture.sp, sp) <= record < sp
    saved = space.read(record + WORD_BYTES, WORD_BYTES) if is_own else b""
    if saved and space.common(from_bytes(saved)) == caller.pc:
        return ReturnSlot(record + WORD_BYTES, saved)
    return None
