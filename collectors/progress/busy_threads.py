"""Telling a busy thread that works from one that spins, outside any communication call.

Both use a whole CPU. Work keeps putting new values into the registers, while a spin goes through
the same few again and again. An interpreter's registers tell little of the program that it runs,
so a Python loop is judged by its source.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from hangscope.model.capture import Frame, Stack
from hangscope.model.frames.user_code import is_installed, is_interpreter, is_system

from ..worker_results import Fingerprint, ThreadSample

# Shares of the samples that show a value which the thread never had before.
NEW_IN_NATIVE_WORK, NEW_IN_ANY_WORK = 0.25, 0.9
WAITING_DEPTH = 4
# A spin may count its rounds or read the clock, but then its library's functions say what it does.
_WAITING_FUNCTION = re.compile(
    r"(?<![a-z])(?:u|nano)?sleep|yield|clock_gettime|gettimeofday|wtime|^(?:__vdso_)?time$"
    r"|wait|(?<![a-z])(?:e?poll|spin|progress|barrier|(?:try)?lock)(?![a-z])",
    re.IGNORECASE,
)


class Activity:
    """What the samples of one thread have shown of its state."""

    def __init__(self) -> None:
        self.running_samples = 0
        self._sleeping_samples = self._spinning_samples = self._bursts = 0
        self._new_share = 0.0
        self._states: dict[Stack, Fingerprint] = {}  # of the program's frames, by their place
        self._has_new_state = self._has_left_a_library = False
        self._library_calls: list[Frame | None] = []  # that an interpreter was found in

    def add(self, sample: ThreadSample) -> None:
        if sample.syscall and not sample.syscall.spinning:
            self._sleeping_samples += 1
            return
        self.running_samples += 1
        self._spinning_samples += sample.is_in_spin_loop or says_that_it_waits(sample.stack)
        self._library_calls.append(_call_from_interpreter(sample.stack))
        if sample.new_share is not None:
            self._bursts += 1
            self._new_share = max(self._new_share, sample.new_share)
        if sample.own_state:
            inside = _library_frames(sample.stack)
            earlier = self._states.setdefault(sample.stack[len(inside) :], sample.own_state)
            if sample.own_state.differs_from(earlier):
                self._has_new_state = True
                # A wait of some runtime's has ended, whereas libc's yield and clock always return.
                self._has_left_a_library |= not all(map(is_system, inside))

    @property
    def mostly_rests(self) -> bool:
        resting = self._sleeping_samples + self._spinning_samples
        return 2 * resting > self._sleeping_samples + self.running_samples

    @property
    def is_conclusive(self) -> bool:
        """Tell whether enough was seen of native code to call it work or a spin."""
        is_seen_to_spin = self.running_samples > 2 and self._mostly_spins
        return bool(self._bursts) or self._has_new_state or is_seen_to_spin

    @property
    def shows_native_work(self) -> bool:
        has_changed = self._has_new_state or self._new_share >= NEW_IN_NATIVE_WORK
        return self._has_left_a_library or (has_changed and not self._mostly_spins)

    @property
    def works_in_libraries(self) -> bool:
        """Tell whether an interpreter was mostly found in libraries, and those at work."""
        in_libraries = sum(map(bool, self._library_calls))
        return 2 * in_libraries > self.running_samples and self.shows_native_work

    def shows_python_work(self, has_moved: bool, only_waits: bool | None) -> bool:
        """`only_waits` is true of the loop that it is in, or None where no source was read."""
        if self.works_in_libraries:
            return True
        if only_waits:
            return self._new_share >= NEW_IN_ANY_WORK and not self._spinning_samples
        if any(self._library_calls) and len(set(self._library_calls)) == 1:
            return has_moved  # otherwise it spins in one call of a library
        return only_waits is False or has_moved or self.shows_native_work

    @property
    def _mostly_spins(self) -> bool:
        return 2 * self._spinning_samples > self.running_samples


def _library_frames(stack: Stack) -> Stack:
    """Returns the frames inside the program's innermost one."""
    return tuple(takewhile(lambda frame: is_system(frame) or is_installed(frame), stack))


def says_that_it_waits(stack: Stack) -> bool:
    frames: Sequence[Frame] = _library_frames(stack)[:WAITING_DEPTH]
    return any(
        frame.module == "[vdso]" or _WAITING_FUNCTION.search(frame.function or "")
        for frame in frames
    )


def _call_from_interpreter(stack: Stack) -> Frame | None:
    """Returns the frame in which the interpreter has entered some library, if it has."""
    inside = takewhile(lambda frame: not is_interpreter(frame), stack)
    outside_libc = [frame for frame in inside if not is_system(frame)]
    return (
        Frame(outside_libc[-1].function, module=outside_libc[-1].module) if outside_libc else None
    )
