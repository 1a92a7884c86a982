"""Where a thread is, in its user's terms: the source line, and the call that it is in."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from hangscope.analysis.job.own_calls import Via, native_path, native_via, script_via
from hangscope.model.capture import Call, Frame, Stack
from hangscope.model.frames.user_code import is_installed, is_standard_script, is_system
from hangscope.model.frames.user_code import module_name as module_name

END_OF_SCRIPT = Frame("the end of the script")


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    native: Stack
    python: Stack
    names: str  # every function and file, innermost first, for signatures to search
    location: Frame | None
    has_user_code: bool
    interrupted: Frame | None  # what a signal interrupted, if a handler is running
    in_library: bool  # inside a call into a runtime, with or without a name
    in_callback: bool  # that call has called back into the program
    is_working_in_call: bool  # that call is copying or computing
    is_service: bool  # a thread that a runtime keeps for itself, and that runs no user code
    is_idle: bool  # a worker with no work, which may spin
    is_blocked: bool  # waiting for another thread, although it keeps waking
    wait_name: str | None = None  # what a thread that sleeps here is in, such as Queue.get
    path: Stack = ()  # the program's frames, outermost first; the location is one of them
    via: Via | None = None
    under: Frame | None = None  # what led to the location, where it is not the innermost frame


class FrameRules:
    """What one runtime knows of stacks. A runtime overrides the methods that apply to it."""

    def owns(self, frame: Frame) -> bool:
        """Whether a native or Python frame is the runtime's own, and so never the user's."""
        return False

    def call_span(self, native: Stack) -> range | None:
        """The indices from the innermost to the outermost frame of a call into the runtime."""
        return None

    def call_of(self, site: Site, recorded: Call | None) -> Call | None:
        """The call as its user made it, where the collector recorded none or an inner one."""
        return None

    def is_working(self, frames: Stack) -> bool:
        """Whether these frames, which lie inside a call, move data and do not wait."""
        return False

    def is_service(self, start: Frame | None, python: Stack) -> bool:
        """Whether a thread that began in `start` is one that the runtime keeps for itself."""
        return start is not None and not python and self.owns(start)

    def is_idle(self, native: Stack, python: Stack) -> bool:
        return False

    def is_blocked(self, names: str) -> bool:
        return False

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        """For a wait that is no communication, and that its user knows by more than a syscall."""
        return None


class SiteReader:
    """Reads each distinct stack once."""

    def __init__(self, rules: Sequence[FrameRules]) -> None:
        self._rules = rules
        self.site_of = lru_cache(maxsize=1 << 14)(self._site_of)
        self.call_of = lru_cache(maxsize=1 << 14)(self._call_of)

    def _call_of(self, site: Site, recorded: Call | None) -> Call | None:
        calls = (rules.call_of(site, recorded) for rules in self._rules)
        return next(filter(None, calls), recorded)

    def _site_of(self, native: Stack, python: Stack) -> Site:
        spans = (rules.call_span(native) for rules in self._rules)
        span = next(filter(None, spans), range(0))
        inside, outside = native[: span.stop], native[span.stop :]
        in_callback = bool(span) and _calls_back(native, span)
        if in_callback:
            outside = native[: span.start] + outside
        programs = tuple(frame for frame in outside if not self._is_internal(frame))
        own = [frame for frame in programs if not is_installed(frame)]
        scripts = [frame for frame in _without_starter(python) if not is_standard_script(frame)]
        own_scripts = [frame for frame in scripts if not is_installed(frame)]
        applications = [frame for frame in scripts if not self._is_owned(frame)]
        has_user_code = bool(own or own_scripts)
        path = own_scripts or applications or native_path(programs) or python
        start = next((frame for frame in reversed(native) if not is_system(frame)), None)
        names = " < ".join(
            f"{frame.function or '?'} ({os.path.basename(frame.module or frame.file or '')})"
            for frame in (*native, *python)
        )
        location = next(iter(path), None)
        if span and not python and not own and _is_past_its_script(names):
            location, path = END_OF_SCRIPT, ()
        return Site(
            native,
            python,
            names,
            location=location,
            has_user_code=has_user_code,
            interrupted=self._interrupted(native),
            in_library=bool(span),
            in_callback=in_callback,
            is_working_in_call=any(rules.is_working(inside) for rules in self._rules),
            is_service=not has_user_code
            and any(rules.is_service(start, python) for rules in self._rules),
            is_idle=any(rules.is_idle(native, python) for rules in self._rules),
            is_blocked=any(rules.is_blocked(names) for rules in self._rules),
            wait_name=next(filter(None, (r.wait_name(native, python) for r in self._rules)), None),
            path=tuple(reversed(path)),
            via=self._via(path[0], programs, python) if path else None,
        )

    def _via(self, location: Frame, programs: Stack, python: Stack) -> Via | None:
        if location.module:
            return native_via(programs, location) if location in programs else None
        called = [f for f in python[: python.index(location)] if not is_standard_script(f)]
        return (
            None if called and self._is_owned(called[-1]) else script_via(tuple(called), programs)
        )

    def _interrupted(self, native: Stack) -> Frame | None:
        handled = next((at for at, frame in enumerate(native) if frame.interrupted), None)
        if handled is None:
            return None
        return next((f for f in native[handled:] if not self._is_internal(f)), native[handled])

    def _is_internal(self, frame: Frame) -> bool:
        return is_system(frame) or self._is_owned(frame)

    def _is_owned(self, frame: Frame) -> bool:
        return any(rules.owns(frame) for rules in self._rules)


def place(frame: Frame | None) -> str:
    """solver.f90:41, or the best that is known."""
    if frame is None:
        return ""
    if frame.file and frame.line:
        return f"{os.path.basename(frame.file)}:{frame.line}"
    return frame.function or f"{module_name(frame) or '?'}+{frame.offset or 0:#x}"


def _without_starter(python: Stack) -> Stack:
    """Leave out the `python -c` with which multiprocessing starts its processes."""
    files = [frame.file or "" for frame in python[-2:]]
    is_started = files[1:] == ["<string>"] and "/multiprocessing/" in files[0]
    return python[:-1] if is_started else python


def _is_past_its_script(names: str) -> bool:
    """Return whether a stack is that of an interpreter which shuts down, and runs no Python."""
    return bool(re.search(r"\bPy_(Finalize|Exit|RunMain)", names)) and "PyEval_Eval" not in names


def _calls_back(native: Stack, span: range) -> bool:
    """Whether code of a file that called the library is running inside it."""
    callers = {frame.module for frame in native[span.stop :] if not is_system(frame)}
    callers.discard(native[span.start].module)  # a library that is linked into the program
    return any(frame.module in callers for frame in native[: span.start])
