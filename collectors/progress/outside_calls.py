"""What the worker adds to the sample of a thread that is in no communication call."""

import time
from collections import Counter, defaultdict
from itertools import takewhile

from hangscope.model.capture import Frame
from hangscope.model.frames.user_code import is_installed, is_interpreter, is_system
from hangscope.model.mpi_names import is_core_library
from hangscope.model.syscall_names import SLEEPS
from hangscope.model.verbose import Attempt

from ..stacks.arguments import analyses_of
from ..stacks.call_graph import only_reports, polled_path
from ..stacks.snapshots import Unwound
from ..stacks.unwind import RawFrame, is_complete
from ..target.address_space import AddressSpace
from ..target.interface import RED_ZONE
from ..target.live import LiveProcess
from ..target.perf_events import RefusedError
from ..words import WORD_BYTES
from ..worker_results import ThreadSample
from .busy_threads import NEW_IN_NATIVE_WORK, says_that_it_waits
from .fingerprints import fingerprint_of_caller

MAX_BURSTS = 3  # for one thread
BURST_SECONDS = 3  # for the whole node
MANY_NUMBERS = 6  # of one word on a stack. The functions that a spin calls leave fewer there
STACK_READS, STACK_BYTES = 8, 2048


class OutsideCalls:
    def __init__(self) -> None:
        self._bursts: Counter[int] = Counter()  # by thread
        self._burst_seconds = 0.0
        # By thread, and by address on its stack: the values there that are no pointers.
        self._stack_numbers: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))

    def described(
        self,
        process: LiveProcess,
        space: AddressSpace,
        tid: int,
        unwound: Unwound,
        sample: ThreadSample,
    ) -> ThreadSample:
        frames, stack, is_asleep = unwound.frames, sample.stack, bool(unwound.snapshot.asleep)
        is_timed = not is_asleep or (sample.syscall and sample.syscall.timed)
        if is_timed and is_system(stack[0]) and not any(map(is_interpreter, stack)):
            if tid == process.main_thread:
                sample = sample._replace(polled_path=polled_path(space, frames, is_asleep))
            elif is_complete(space, frames) and not all(map(_is_library, frames)):
                sample = sample._replace(only_reports=only_reports(space, frames))
        if not is_asleep:
            sample = sample._replace(is_in_spin_loop=_is_in_spin_loop(space, frames[0]))
            sample = sample._replace(new_share=self._new_share(process, tid, unwound, sample))
            own = frames[len(list(takewhile(_is_library, frames))) :]
            if own and not own[0].exact:
                sample = sample._replace(own_state=fingerprint_of_caller(space, own))
        return sample

    def _new_share(
        self, process: LiveProcess, tid: int, unwound: Unwound, sample: ThreadSample
    ) -> float | None:
        if unwound.without_registers:
            return _new_share_of_stack(unwound, sample)
        is_spent = self._bursts[tid] >= MAX_BURSTS or self._burst_seconds > BURST_SECONDS
        if is_spent or says_that_it_waits(sample.stack):
            return None
        start, share = time.monotonic(), None
        with Attempt(f"sample the registers of thread {tid}", RefusedError):
            share = process.thread(tid).share_of_new_states()
        if (share or 0) < NEW_IN_NATIVE_WORK and self._counts_on_stack(process, tid, unwound):
            share = NEW_IN_NATIVE_WORK
        self._bursts[tid] += MAX_BURSTS if share == 1 else 1
        self._burst_seconds += time.monotonic() - start
        return share

    def _counts_on_stack(self, process: LiveProcess, tid: int, unwound: Unwound) -> bool:
        """Code that is not optimised keeps its counters on the stack, and not in registers."""
        thread, seen = process.thread(tid), self._stack_numbers[tid]
        pointer = unwound.snapshot.registers[process.architecture.sp] & -WORD_BYTES
        for _ in range(STACK_READS):
            start, data = thread.memory.read_around(pointer, RED_ZONE, STACK_BYTES)
            for at, word in enumerate(memoryview(data).cast("Q")):
                values = seen[start + WORD_BYTES * at]
                if word not in values and not thread.memory.mapping_at(word):
                    values.add(word)
            if any(len(values) >= MANY_NUMBERS for values in seen.values()):
                return True
            thread.let_run()
        return False


def _new_share_of_stack(unwound: Unwound, sample: ThreadSample) -> float | None:
    """A still stack shows no spin inside the C library, where a large copy leaves it still too."""
    if unwound.busy_words:
        # One alone may count the rounds of a spin.
        return NEW_IN_NATIVE_WORK if unwound.busy_words > 1 else None
    is_waiting = says_that_it_waits(sample.stack) or sample.polled_path
    return None if is_system(sample.stack[0]) and not is_waiting else 0.0


def sleeps_in_callback(space: AddressSpace, sample: ThreadSample, frames: list[RawFrame]) -> bool:
    """A user's operator that ends by calling sleep leaves no frame, but was called by pointer."""
    if not sample.syscall or sample.syscall.name not in SLEEPS:
        return False
    caller = next((frame for frame in frames if not is_system(_module_of(frame))), None)
    if not caller or not is_core_library(_module_of(caller).module):
        return False
    return space.called_address(caller.pc) is None


def _is_in_spin_loop(space: AddressSpace, frame: RawFrame) -> bool:
    if not frame.exact:
        return False
    # Such an instruction is slow, so a thread is mostly caught at it or just behind it.
    hints = space.architecture.spin_hints
    if any(hint in space.read(frame.pc - len(hint), 2 * len(hint)) for hint in hints):
        return True
    analyses = analyses_of(space) if frame.image else None
    return analyses is not None and analyses.decoder.is_in_counting_loop(frame.pc)


def _is_library(frame: RawFrame) -> bool:
    return is_system(_module_of(frame)) or is_installed(_module_of(frame))


def _module_of(frame: RawFrame) -> Frame:
    return Frame(module=frame.image.path if frame.image else None)
