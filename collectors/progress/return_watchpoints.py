"""Whether an MPI call ends during the window. A handful of samples can find a busy thread in the
same call each time, but every new call writes its return address on the stack."""

import contextlib
import ctypes
import os
import time
from collections.abc import Iterable

from hangscope.model.verbose import Attempt, log

from ..target.perf_events import RefusedError, count_write
from .tracks import Track

POLL_SECONDS, POLL_READS = 0.15, 50


class ReturnWatchpoints:
    def __init__(self, tracks: Iterable[Track]) -> None:
        self._tracks = list(tracks)
        self._counters: dict[Track, int] = {}
        self.refusal: str | None = None  # why the kernel gave none
        for track in self._tracks:
            if track.return_slot:
                self._set(track, track.return_slot.address)

    def _set(self, track: Track, address: int) -> None:
        try:
            self._counters[track] = count_write(track.thread.tid, address)
        except ProcessLookupError:
            log.debug("thread %d ended before its watchpoint was set", track.thread.tid)
        except RefusedError as error:
            self.refusal = str(error)

    def poll(self) -> None:
        """Where the kernel gave no counter. This sees only threads that run while we do."""
        with contextlib.ExitStack() as cleanup, Attempt("poll the return addresses", OSError):
            armed = {}
            for track in self._tracks:
                if track.return_slot and not track.thread.changes and track not in self._counters:
                    with Attempt(f"open the memory of pid {track.pid}", OSError):
                        file = cleanup.enter_context(open(f"/proc/{track.pid}/mem", "rb", 0))
                        armed[track] = file.fileno(), *track.return_slot
            end = time.monotonic() + POLL_SECONDS
            while armed and time.monotonic() < end:
                for track, (memory, address, expected) in list(armed.items()):
                    if any(os.pread(memory, 8, address) != expected for _ in range(POLL_READS)):
                        track.thread.changes += 1
                        del armed[track]

    def untouched(self) -> set[int]:
        """The threads that are certainly in their call still, and so need no sample."""
        return {
            t.thread.tid for t, counter in self._counters.items() if not any(os.read(counter, 8))
        }

    def close(self) -> None:
        """Records what the counters saw."""
        untouched = self.untouched()
        for track, counter in self._counters.items():
            track.thread.stayed_in_call = track.thread.tid in untouched
            track.thread.changes += not track.thread.stayed_in_call
            os.close(counter)


def has_watchpoints() -> bool:
    """Whether the kernel lends this process a debug register."""
    with Attempt("set a watchpoint on ourselves", RefusedError):
        os.close(count_write(os.getpid(), ctypes.addressof(ctypes.c_uint64())))
        return True
    return False
