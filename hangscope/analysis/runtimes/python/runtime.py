"""The interpreter's frames, and waits for the GIL."""

import re
from collections.abc import Iterable

from hangscope.analysis.graph.waits import Wait
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import FrameRules, module_name
from hangscope.analysis.job.states import Status
from hangscope.analysis.runtimes.runtime import Runtime
from hangscope.analysis.waiters import Waiter, Waiters
from hangscope.model.capture import Frame, Stack

_MODULE = re.compile(r"(lib)?python3")
_FUNCTION = re.compile(r"_*Py[A-Z_]")
_WANTS_GIL = re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure")


class PythonFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        if not frame.module:
            return False
        is_interpreter = _MODULE.match(module_name(frame)) or _FUNCTION.match(frame.function or "")
        return bool(is_interpreter) or "/lib-dynload/" in frame.module

    def is_service(self, start: Frame | None, python: Stack) -> bool:
        """The interpreter starts no thread for itself."""
        return False

    def is_blocked(self, names: str) -> bool:
        return bool(_WANTS_GIL.search(names))


class Python(Runtime):
    frames = PythonFrames()

    def __init__(self, launch: Launch, waiters: Waiters) -> None:
        super().__init__(launch, waiters)
        self._waits: list[Wait] = []

    def take(self, waiter: Waiter) -> bool:
        thread, state = waiter.thread, waiter.state
        wants_gil = thread.status == Status.BLOCKED and _WANTS_GIL.search(thread.site.names)
        if not wants_gil or thread.is_uninterruptible:
            return False
        holders = [t for t in state.threads if t.thread.holds_gil and t is not thread]
        targets = [self.waiters.vertex_of(state, holder) for holder in holders]
        self._waits.append(Wait(waiter.vertices, targets, lock="gil", label="the GIL"))
        return True

    def waits(self) -> Iterable[Wait]:
        return self._waits
