"""The worker's side of sampling a process: each thread's stack, syscall and call."""

import os
import time
from contextlib import ExitStack, closing

from msgspec.structs import replace

from hangscope.model.capture import Syscall
from hangscope.model.recording.variables import FrameValues
from hangscope.model.syscalls import decode_syscall
from hangscope.model.verbose import Attempt

from ..pace.placing import SamplePlacer
from ..pace.sightings import Sighting
from ..progress.fingerprints import fingerprint_of_caller, fingerprint_of_place, return_slot_of
from ..progress.outside_calls import OutsideCalls, sleeps_in_callback
from ..runtimes.answers import Answers, Questions
from ..runtimes.threads import ThreadReader
from ..stacks.snapshots import NoStackError, Unwound, sample_on_entry, sample_thread
from ..stacks.symbols import binary_of
from ..stacks.unwind import RawFrame, Unwinder
from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..target.live import LiveProcess
from ..target.live_thread import expect_stack_pointers
from ..target.perf_events import RefusedError, Sampling, sampling
from ..worker_results import CallReading, ThreadSample

CATCH_SAMPLES = 100
_THREAD_ENDED = (ProcessLookupError, ChildProcessError)


class StackReader:
    """Keeps what it learns from one rank for the next. `sample` chooses the process, and the other
    methods tell more of that one."""

    def __init__(self) -> None:
        self._unwinder = Unwinder()
        self._threads = ThreadReader()
        self._outside_calls = OutsideCalls()
        self._unwound: dict[int, Unwound] = {}
        self._process: LiveProcess | None = None
        self._space: AddressSpace
        self._main_frames: list[RawFrame] = []
        self._events = ExitStack()
        self._catching: dict[int, Sampling] = {}
        self._catching_ends = 0.0

    def sample(
        self,
        pid: int,
        tids: list[int],
        entry: str | None = None,
        stack_pointers: dict[int, int] | None = None,
    ) -> dict[int, ThreadSample]:
        """Samples those of the threads that still exist, if asked as they enter an MPI function.

        Raises OSError if the process is closed to us.
        """
        expect_stack_pointers(stack_pointers or {})
        if self._process:
            self._process.close()
        self._process, self._main_frames = None, []
        self._unwound.clear()
        self._process = process = LiveProcess(pid)
        self._space = AddressSpace(process)
        self._threads.turn_to(self._space)
        numbers = process.thread_numbers()
        samples = {}
        for tid in tids:
            with Attempt(f"sample thread {tid}", *_THREAD_ENDED):
                samples[tid] = self._sample_thread(process, tid, numbers, entry)
        return samples

    def read_calls(self, ranks: list[int]) -> dict[int, CallReading]:
        """Each thread's call in full. `ranks` are those on this node, this process's first."""
        return self._threads.read_calls(ranks) if self._process else {}

    def read_variables(self, tids: list[int]) -> dict[int, list[FrameValues]]:
        """Those of the program's frames, as they were when each thread was sampled."""
        return {
            tid: self._threads.read_variables(unwound.snapshot, unwound.frames)
            for tid, unwound in self._unwound.items()
            if tid in tids
        }

    def polled_in_loop(self) -> str | None:
        """The call that the main thread polls with, if it is in a small loop around one."""
        return self._threads.polled_in_loop(self._main_frames) if self._process else None

    def ask_interpreter(self, pid: int, questions: Questions) -> Answers:
        """Of any process, whichever was sampled last."""
        from ..runtimes.questions import answers_of  # unicorn is not installed for every CPU

        with closing(LiveProcess(pid)) as process:
            return answers_of(AddressSpace(process), questions, process.keep_present_state)

    def place_samples(
        self, pid: int, snapshots: list[Snapshot], seconds: float
    ) -> list[Sighting | None]:
        """Of any process. No other method may follow before the next `sample`."""
        with closing(LiveProcess(pid)) as process:
            placer = SamplePlacer(AddressSpace(process), self._unwinder, self._threads)
            return placer.place(snapshots, seconds)

    def start_catching(self, tids: list[int], seconds: float) -> None:
        """Has the kernel sample threads that spin in and out of it, while other methods run."""
        self._catching_ends = time.monotonic() + seconds
        for tid in tids:
            with Attempt(f"sample the syscalls of thread {tid}", RefusedError, *_THREAD_ENDED):
                self._catching[tid] = self._events.enter_context(sampling(tid, CATCH_SAMPLES))

    def caught_syscalls(self) -> dict[int, list[Syscall]]:
        """Returns those of each thread since `start_catching`."""
        process, catching, self._catching = self._process, self._catching, {}
        with self._events:
            taken = {
                tid: samples.wait(max(0, self._catching_ends - time.monotonic()))
                for tid, samples in catching.items()
            }
        if not process:
            return {}
        cpu, caught = process.architecture.name, {}
        for tid, samples in taken.items():
            raws = process.thread(tid).syscalls_of(samples)
            decoded = (decode_syscall(raw, cpu, process.read, spinning=True) for raw in raws)
            caught[tid] = list(dict.fromkeys(filter(None, decoded)))
        return caught

    def _sample_thread(
        self, process: LiveProcess, tid: int, numbers: dict[int, int], entry: str | None
    ) -> ThreadSample:
        space = self._space
        try:
            on_entry = entry and sample_on_entry(self._unwinder, process, space, tid, entry)
            unwound = on_entry or sample_thread(self._unwinder, process, space, tid)
        except NoStackError as reason:
            return ThreadSample(without_registers=str(reason))
        except _THREAD_ENDED:
            raise
        except OSError as error:
            return ThreadSample(failure=error.strerror or str(error))
        frames, self._unwound[tid] = unwound.frames, unwound
        if tid == process.main_thread:
            self._main_frames = frames
        stack, call = self._threads.add(tid, unwound.snapshot, frames)
        if call.caller:
            fingerprint = fingerprint_of_caller(space, frames[call.user :])
            return_slot = return_slot_of(space, frames[call.caller - 1], frames[call.caller])
        else:
            fingerprint, return_slot = fingerprint_of_place(space, frames), None
        binaries = (binary_of(space, frame.image) for frame in frames if frame.image)
        sample = ThreadSample(
            stack,
            _syscall_of(process, unwound, numbers),
            call.name,
            fingerprint,
            return_slot,
            unwound.without_registers,
            without_lines=frozenset(binary.path for binary in binaries if binary.is_too_large),
        )
        if call.name:
            return sample._replace(sleeps_in_callback=sleeps_in_callback(space, sample, frames))
        return self._outside_calls.described(process, space, tid, unwound, sample)


def _syscall_of(process: LiveProcess, unwound: Unwound, numbers: dict[int, int]) -> Syscall | None:
    raw = unwound.snapshot.syscall
    if not raw:
        return None
    cpu = process.architecture.name
    syscall = decode_syscall(raw, cpu, process.read, numbers, not unwound.snapshot.asleep)
    if syscall and syscall.path:
        return replace(syscall, path=os.path.join(process.working_directory(), syscall.path))
    return syscall
