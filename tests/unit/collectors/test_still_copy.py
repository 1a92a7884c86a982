"""The copy of a running process's memory, on a simulated memory."""

from hangscope.collectors.target import still_copy
from hangscope.collectors.target.still_copy import BLOCK_BYTES, StillCopy

FIRST, SECOND = 5, 3 * BLOCK_BYTES + 7


def test_two_places_that_change_together_are_copied_from_one_moment():
    memory, reads = bytearray(4 * BLOCK_BYTES), 0

    def read(address, size):
        nonlocal reads
        reads += 1
        if reads % 3 == 0 and reads < 20:
            memory[FIRST] = memory[SECOND] = reads
        return bytes(memory[address : address + size])

    copy = StillCopy([[(0, len(memory))]], read)
    seen = copy.laid_over(0, b"\xff" * len(memory))
    assert seen[FIRST] == seen[SECOND] != 0


def test_the_largest_regions_are_read_live(monkeypatch):
    monkeypatch.setattr(still_copy, "MAX_BYTES", 10)
    copy = StillCopy([[(4, 24)], [(0, 2)]], lambda _, size: b"c" * size)
    assert copy.laid_over(1, b"live!") == b"cive!"
