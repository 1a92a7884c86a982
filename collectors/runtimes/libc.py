"""What must change in an emulator's copy of libc for a rank's functions to run there."""

import re
import struct

from hangscope.model.verbose import Attempt

from ..stacks.symbols import Binary, binary_of
from ..target.address_space import LIBC, AddressSpace
from ..target.emulator import EmulationError, Emulator

# The rank may hold any lock at the moment that its page is copied.
_LOCKS = [f"pthread_{kind}_{verb}lock" for kind in ("mutex", "spin") for verb in ("", "try", "un")]
_VECTORISED = re.compile(r"_*(mem|str|stp|rawmem|wcslen|wmem)")


class Libc:
    """Learned from one process, and good for all that use the same libc. Raises EmulationError."""

    def __init__(self, space: AddressSpace, tid: int, seconds: float) -> None:
        if not space.architecture.emulation:
            raise EmulationError(f"{space.architecture.name} is not emulated")
        self._emulation = emulation = space.architecture.emulation()
        self._binaries = _binaries(space, *LIBC)
        self.patches = {
            at: emulation.return_zero for name in _LOCKS for at in self._addresses(name)
        }
        # With a new id each time, the thread never seems to own a lock.
        self.patches |= dict.fromkeys(self._addresses("pthread_self"), emulation.return_fresh_id)
        self._mutex_locks = self._addresses("pthread_mutex_lock")
        self._avoid_vector_code(space, tid, seconds)
        self._replace_in_linker(space)

    def emulator(
        self, space: AddressSpace, tid: int, seconds: float, replaced: dict[int, int]
    ) -> Emulator:
        """A fresh copy of a process, in which no lock is held. `replaced` gives for some functions
        another that runs in their place."""
        jumps = {old: self._emulation.jump(old, new) for old, new in replaced.items()}
        emulator = Emulator(space, tid, self.patches | jumps, seconds)

        def forget_owner(mutex: int) -> None:
            """MPICH records a lock's owner and count behind it, and asserts that they are clear."""
            behind = mutex + space.architecture.mutex_bytes
            record = emulator.read(behind, 12)
            owner, count = struct.unpack("QI", record) if record else (0, 0)
            is_our_id = owner >> 32 == 1 << 31
            self_pointer = owner + space.architecture.self_pointer_offset
            is_thread = space.word(self_pointer) == self_pointer
            if 0 < count < 4 and (not owner or is_our_id or is_thread):
                emulator.write(behind, bytes(12))

        for address in self._mutex_locks:
            emulator.intercept(address, forget_owner)
        return emulator

    def _addresses(self, name: str) -> list[int]:
        return [
            symbol.address for binary in self._binaries for symbol in binary.symbols_named(name)
        ]

    def _avoid_vector_code(self, space: AddressSpace, tid: int, seconds: float) -> None:
        """AVX is slow to emulate. Ask each resolver what it would choose on a bare CPU."""
        real, plain = Emulator(space, tid, {}, seconds), Emulator(space, tid, {}, seconds)
        for linker in _binaries(space, "ld-"):
            for features in linker.symbols_named("_rtld_global_ro"):
                plain.write(space.real(features.address), bytes(features.size))
        symbols = (symbol for binary in self._binaries for symbol in binary.indirect_functions())
        for resolver in {symbol.address for symbol in symbols if _VECTORISED.match(symbol.name)}:
            with Attempt("run a resolver of libc", EmulationError, struct.error):
                chosen, baseline = real.call(resolver), plain.call(resolver)
                if chosen and baseline and chosen != baseline:
                    self.patches[space.common(chosen)] = self._emulation.jump(chosen, baseline)

    def _replace_in_linker(self, space: AddressSpace) -> None:
        for image in space.images_named("ld-"):
            for mapping in space.mappings_between(image.start, image.end):
                if "x" not in mapping.permissions:
                    continue
                code = space.read(mapping.start, mapping.end - mapping.start)
                for old, new in self._emulation.linker_replacements.items():
                    for found in re.finditer(re.escape(old), code):
                        self.patches[space.common(mapping.start + found.start())] = new


def _binaries(space: AddressSpace, *prefixes: str) -> list[Binary]:
    return [binary_of(space, image) for image in space.images_named(*prefixes)]
