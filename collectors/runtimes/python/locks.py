"""Finds the lock that a thread waits for, and the thread that holds it.

A plain Lock has no owner. But a `with` block keeps the lock's `__exit__` on its frame's value
stack, which the interpreter does not show. So the stacks are read as memory.
"""

from collections import Counter
from itertools import pairwise

from msgspec import Struct

from ...target.emulator import Emulator
from .memory import Memory

# Offsets that hold from CPython 3.9 to 3.14. Where they do not, no lock is found.
TYPE, BOUND_OBJECT = 8, 24  # in any object, and in a built-in method
FRAME_DATA, FIRST_SLOT = 24, 72  # from 3.11: in a frame object, and in what that points to
STACK_POINTER, FIRST_SLOT_3_14 = 64, 80  # from 3.14, when a frame got a pointer to its stack's top
TAG_BITS = 3  # from 3.14, the low bits of a slot say whether it counts as a reference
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
    lock_methods: list[tuple[int, int]]  # of each of those types: `__enter__` and `__exit__`
    frame_size: int


class Locks:
    def __init__(self, copy: Emulator, layout: Layout) -> None:
        self._copy, self._layout, self._memory = copy, layout, Memory(copy.space)

    def awaited_by(self, thread: ThreadFrames, futex: int) -> int | None:
        """Return the lock that the thread sleeps on, if it is on the thread's value stack."""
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
        """Return the one thread that is inside a `with` block of the lock, if that is known.

        `waiting` are the threads that wait for the lock. Threads are given by their idents.
        """
        if self._layout.version < (3, 14):
            return self._holder_by_bound_method(lock, threads, waiting)
        holders = [t.ident for t in threads if any(self._is_inside(f, lock) for f in t.frames)]
        return holders[0] if len(holders) == 1 else None

    def _is_inside(self, frame: tuple[int, int, int], lock: int) -> bool:
        """From 3.14 a method lies beside its object, and `__enter__` stays until it returns."""
        methods = Counter(
            first for first, second in pairwise(self._values(frame)) if second == lock
        )
        return any(methods[leave] > methods[enter] for enter, leave in self._layout.lock_methods)

    def _holder_by_bound_method(
        self, lock: int, threads: list[ThreadFrames], waiting: set[int]
    ) -> int | None:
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
        # The frame object was made for the question, so only the copy has it.
        data = self._copy.word(address + FRAME_DATA)
        if self._layout.version < (3, 11):
            bottom = address + self._layout.frame_size - 8 + 8 * variables
        elif self._layout.version < (3, 14):
            bottom = data + FIRST_SLOT + 8 * variables
        else:
            bottom = data + FIRST_SLOT_3_14 + 8 * variables
            used = (self._memory.word(data + STACK_POINTER) - bottom) // 8
            depth = max(0, min(used, depth))
        return [value & ~TAG_BITS for value in self._memory.words(bottom, depth) if value]

    def _is_lock(self, address: int) -> bool:
        return self._memory.word(address + TYPE) in self._layout.lock_types

    def _is_exit_of(self, method: int, lock: int) -> bool:
        references, _, definition, bound_to = self._memory.words(method, 4)
        if bound_to != lock or references != 1:
            return False
        return self._memory.name(self._memory.word(definition)) == b"__exit__"
