"""Reads memory at addresses that may not be valid pointers."""

import struct

from ...target.address_space import AddressSpace

MAX_NAME_BYTES = 128


class Memory:
    """Reads only private memory, since a stray word may point into a device or a shared file."""

    def __init__(self, space: AddressSpace) -> None:
        self._space = space

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at an address, or fewer where private memory ends."""
        end = address
        for mapping in self._space.mappings_between(address, address + size):
            stop = min(mapping.end, address + size)
            if mapping.start > end or "s" in mapping.permissions:
                break
            if not self._space.target.harmless_runs(mapping, end, stop):
                break
            end = stop
        return self._space.target.read(address, end - address) if end > address else b""

    def words(self, address: int, count: int) -> tuple[int, ...]:
        """Return the 64-bit words at an address, with zero for each that cannot be read."""
        data = self.read(address, 8 * count) if address > 0 else b""
        return struct.unpack(f"{count}Q", data.ljust(8 * count, b"\0"))

    def word(self, address: int) -> int:
        return self.words(address, 1)[0]

    def name(self, address: int) -> bytes:
        """Return the C string at an address."""
        return self.read(address, MAX_NAME_BYTES).partition(b"\0")[0]
