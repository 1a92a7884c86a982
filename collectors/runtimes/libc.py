"""What must change in an emulator's copy of libc for a rank's functions to run there."""

import contextlib
import os
import re
import struct

from ..stacks.symbols import Binary, binary_of
from ..target.address_space import AddressSpace
from ..target.emulator import EmulationError, Emulator

RETURN_ZERO = b"\x31\xc0\xc3"
# The clock with its top bit set: as a thread's id, it is never the owner of a lock.
RETURN_CLOCK = b"\x0f\x31\x48\x0f\xba\xe8\x3f\xc3"
MUTEX_SIZE = 40
# The rank may hold any lock at the moment that its page is copied.
_LOCKS = [f"pthread_{kind}_{verb}lock" for kind in ("mutex", "spin") for verb in ("", "try", "un")]
_VECTORISED = re.compile(r"_*(mem|str|stp|rawmem|wcslen|wmem)")


class Libc:
    def __init__(self, space: AddressSpace, tid: int, seconds: float) -> None:
        self._binaries = _binaries(space, "libpthread", "libc.", "libc-")
        self.patches = {at: RETURN_ZERO for name in _LOCKS for at in self._addresses(name)}
        self.patches |= dict.fromkeys(self._addresses("pthread_self"), RETURN_CLOCK)
        self._mutex_locks = self._addresses("pthread_mutex_lock")
        self._avoid_avx(space, tid, seconds)

    def emulator(self, space: AddressSpace, tid: int, seconds: float) -> Emulator:
        emulator = Emulator(space, tid, self.patches, seconds)

        def forget_owner(mutex: int) -> None:
            """MPICH records a lock's owner and count behind it, and asserts that they are clear."""
            record = emulator.read(mutex + MUTEX_SIZE, 12)
            owner, count = struct.unpack("QI", record) if record else (0, 0)
            if 0 < count < 4 and (
                not owner or owner >> 32 == 1 << 31 or space.word(owner) == owner
            ):
                emulator.write(mutex + MUTEX_SIZE, bytes(12))

        for address in self._mutex_locks:
            emulator.intercept(address, forget_owner)
        return emulator

    def _addresses(self, name: str) -> list[int]:
        return [
            symbol.address for binary in self._binaries for symbol in binary.symbols_named(name)
        ]

    def _avoid_avx(self, space: AddressSpace, tid: int, seconds: float) -> None:
        """unicorn has none. Ask each resolver what it would choose on a CPU with no features."""
        real, plain = Emulator(space, tid, {}, seconds), Emulator(space, tid, {}, seconds)
        for linker in _binaries(space, "ld-"):
            for features in linker.symbols_named("_rtld_global_ro"):
                plain.write(space.real(features.address), bytes(features.size))
        symbols = (symbol for binary in self._binaries for symbol in binary.indirect_functions())
        for resolver in {symbol.address for symbol in symbols if _VECTORISED.match(symbol.name)}:
            with contextlib.suppress(EmulationError, struct.error):
                chosen, baseline = real.call(resolver), plain.call(resolver)
                if chosen and baseline and chosen != baseline:
                    jump = b"\xe9" + struct.pack("i", baseline - chosen - 5)
                    self.patches[space.common(chosen)] = jump


def _binaries(space: AddressSpace, *prefixes: str) -> list[Binary]:
    images = (i for i in space.images if os.path.basename(i.path).startswith(prefixes))
    return [binary_of(space, image) for image in images]
