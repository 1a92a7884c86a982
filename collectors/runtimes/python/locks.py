"""Which lock a thread waits for, and who holds it.

A plain Lock has no owner. But a `with` block keeps the lock's bound `__exit__` on its frame's value
stack, which the interpreter does not show. So the stacks are read as memory.
"""

from collections import Counter

from msgspec import Struct

from ...target.emulator import Emulator
from .memory import Memory

# Offsets that hold from CPython 3.9 to 3.13. Where they do not, no lock is found.
TYPE, BOUND_OBJECT = 8, 24  # in any object, and in a built-in method
FRAME_DATA, FIRST_SLOT = 24, 72  # from 3.11: in a frame object, and in what that points to
LOCK_STATE = 16  # in a lock: a pointer to its semaphore, or from 3.13.1 a mutex


class ThreadFrames(Struct):
    ident: int
    frames: list[tuple[int, int, int]]  # the address, and the slots for variables and for values
    is_entering: bool  # its innermost frame is entering a `with` block
    is_in_threading: bool  # the lock is a private part of a condition or a thread
    joins: list[int] | None


class Layout(Struct):
    version: tuple[int, int]
    lock_types: list[int]
    frame_size: int


class Locks:
    def __init__(self, copy: Emulator, layout: Layout) -> None:
        self._copy, self._layout, self._memory = copy, layout, Memory(copy.space)

    def awaited_by(self, thread: ThreadFrames, futex: int) -> int | None:
        """The lock on the thread's value stack to which the futex that it sleeps on belongs."""
        parked_on = self._memory.word(futex - 8)  # a mutex's waiter has a semaphore of its own
        for value in self._values(thread.frames[0]):
            for lock in (value, self._memory.word(value + BOUND_OBJECT)):
                state = lock + LOCK_STATE
                if self._is_lock(lock) and (
                    self._memory.word(state) == futex or state == parked_on
                ):
                    return lock
        return None

    def holder_of(self, lock: int, threads: list[ThreadFrames], waiting: set[int]) -> int | None:
        """The one thread that is inside a `with` block of the lock. `waiting` are those that wait
        for it. Threads are given by their idents."""
        found: list[tuple[int, int]] = []
        entering: list[int] = []
        for thread in threads:
            for depth, frame in enumerate(thread.frames):
                exits = [value for value in self._values(frame) if self._is_exit_of(value, lock)]
                if depth == 0 and thread.is_entering and thread.ident in waiting:
                    entering += exits[-1:]  # it is put there before the lock is taken
                found += [(thread.ident, method) for method in exits]
        # Slots above a stack's top keep old values, so a method that shows twice proves nothing.
        found = [(ident, method) for ident, method in found if method not in entering]
        counts = Counter(method for _, method in found)
        holders = {ident for ident, method in found if counts[method] == 1}
        return holders.pop() if len(holders) == 1 and len(counts) == len(found) else None

    def _values(self, frame: tuple[int, int, int]) -> list[int]:
        address, variables, depth = frame
        if self._layout.version < (3, 11):
            slots = address + self._layout.frame_size - 8
        else:  # the frame object was made for the question, so only the copy has it
            slots = self._copy.word(address + FRAME_DATA) + FIRST_SLOT
        return [value for value in self._memory.words(slots + 8 * variables, depth) if value]

    def _is_lock(self, address: int) -> bool:
        return self._memory.word(address + TYPE) in self._layout.lock_types

    def _is_exit_of(self, method: int, lock: int) -> bool:
        references, _, definition, bound_to = self._memory.words(method, 4)
        if bound_to != lock or references != 1:
            return False
        return self._memory.name(self._memory.word(definition)) == b"__exit__"
