"""What is made of a process's unwound threads, whether it is alive or lies in a core file."""

from collections import defaultdict
from collections.abc import Sequence

from hangscope.model.capture import Frame, Stack
from hangscope.model.recording.variables import FrameValues

from ..stacks.call_lines import CallLines
from ..stacks.unwind import RawFrame, names_of
from ..stacks.variables import VariableReader
from ..target.address_space import AddressSpace
from ..target.interface import Snapshot
from ..worker_results import CallReading
from .interface import CallBoundary, CallReader, ThreadInCall
from .registry import RUNTIMES

INNER_FRAMES, OUTER_FRAMES = 192, 64
_NO_CALL = CallBoundary(None, 0, 0)


class ThreadReader:
    """Keeps what it learns from one rank for the next. `turn_to` chooses the process."""

    def __init__(self) -> None:
        self._call_lines = CallLines()
        self._variables = VariableReader(self._call_lines.corrected)
        self._readers = [runtime.call_reader() for runtime in RUNTIMES if runtime.call_reader]
        self._in_calls: dict[CallReader, dict[int, ThreadInCall]] = defaultdict(dict)
        self._space: AddressSpace

    def turn_to(self, space: AddressSpace) -> None:
        self._space = space
        self._in_calls.clear()

    def add(
        self, tid: int, snapshot: Snapshot, frames: list[RawFrame]
    ) -> tuple[Stack, CallBoundary]:
        """A thread's stack and the call that it is in, which is kept for `read_calls`."""
        named = names_of(self._space, frames)
        stack = _joined(self._call_lines.correct(self._space, frames, named))
        for reader in self._readers:
            if call := reader.find_call(self._space, frames, named):
                if call.caller:
                    self._in_calls[reader][tid] = ThreadInCall(call, frames, snapshot)
                return stack, call
        return stack, _NO_CALL

    def read_calls(self, ranks: Sequence[int]) -> dict[int, CallReading]:
        """Each thread's call in full. `ranks` are those on this node, this process's first."""
        readings: dict[int, CallReading] = {}
        for reader in self._readers:
            readings = reader.read_calls(self._space, self._in_calls[reader], ranks) | readings
        return readings

    def read_variables(self, snapshot: Snapshot, frames: list[RawFrame]) -> list[FrameValues]:
        return self._variables.read(self._space, snapshot, frames)

    def polled_in_loop(self, frames: list[RawFrame]) -> str | None:
        """The call that a thread polls with, if it is in a small loop around one."""
        names = (reader.polled_in_loop(self._space, frames) for reader in self._readers)
        return next(filter(None, names), None)


def _joined(named: list[Stack]) -> Stack:
    """One stack, without the middle of a very deep one."""
    stack = tuple(frame for names in named for frame in names)
    if len(stack) > INNER_FRAMES + OUTER_FRAMES:
        return (*stack[:INNER_FRAMES], Frame("..."), *stack[-OUTER_FRAMES:])
    return stack
