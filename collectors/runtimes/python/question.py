"""Runs in the copy of a process's interpreter, and is never imported by the collector.

It must suit CPython 3.9, and can use only modules that the process has loaded: the copy opens no
file. For that reason the annotations are quoted. Each public function returns literals.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

MAX_FRAMES, MAX_OWN_FRAMES, MAX_NAMES = 128, 6, 400
PRIVATE_WAITS = ("wait", "join", "_wait_for_tstate_lock", "_shutdown")
NOT_OWN = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "<frozen ")


def _frames_from(frame: "FrameType | None") -> "list[FrameType]":
    frames: list[FrameType] = []
    while frame and len(frames) < MAX_FRAMES:
        if frame.f_code.co_filename != "<hangscope>":
            frames.append(frame)
        frame = frame.f_back
    return frames


_stacks: "dict[int, list[FrameType]]" = {}


def stacks() -> "dict[int, list[FrameType]]":
    """Return each thread's frames, by ident. Those of a running thread may be torn."""
    if not _stacks:
        _stacks.update((ident, _frames_from(top)) for ident, top in sys._current_frames().items())
    return _stacks


def is_in(frame: "FrameType", file: str, *functions: str) -> bool:
    return frame.f_code.co_name in functions and frame.f_code.co_filename.endswith(file)


def _instruction(frame: "FrameType") -> int:
    return frame.f_code.co_code[frame.f_lasti]


class _EntryProbe:
    """Shows with which instruction this version enters a `with` block."""

    def __enter__(self) -> int:
        return _instruction(sys._getframe(1))

    def __exit__(self, *_: object) -> None:
        pass


def state() -> "dict[str, Any]":
    locks = sys.modules["_thread"].LockType, sys.modules["_thread"].RLock
    with _EntryProbe() as entering:
        threads = [
            {
                "ident": ident,
                "frames": [_slots(frame) for frame in _since_fork(frames)],
                "is_entering": _instruction(frames[0]) == entering,
                "is_in_threading": is_in(frames[0], "/threading.py", *PRIVATE_WAITS),
                "joins": _joined(frames),
            }
            for ident, frames in stacks().items()
            if frames
        ]
    return {
        "version": sys.version_info[:2],
        "lock_types": [id(kind) for kind in locks],
        "lock_methods": [(id(kind.__enter__), id(kind.__exit__)) for kind in locks],
        "frame_size": type(sys._getframe()).__basicsize__,
        "threads": threads,
        "handles_signals": _handles_signals(),
        "replaced_workers": _replaced_workers(),
        "error_file": _error_file(),
    } | _uncaught_error()


def _since_fork(frames: "list[FrameType]") -> "list[FrameType]":
    """Leave out a forked child's copy of its parent's frames, whose locks it never releases."""
    forks = (at for at, frame in enumerate(frames) if is_in(frame, "/popen_fork.py", "_launch"))
    return frames[: next(forks, 0) or len(frames)]


def _slots(frame: "FrameType") -> "tuple[int, int, int]":
    """Return a frame's address, and its numbers of slots for variables and for values."""
    code = frame.f_code
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):  # noqa: UP036
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return id(frame), code.co_nlocals + len(cells) + len(code.co_freevars), code.co_stacksize


def _joined(frames: "list[FrameType]") -> "list[int] | None":
    """Return the idents of the threads whose end a thread waits for."""
    if is_in(frames[0], "/threading.py", "join", "_wait_for_tstate_lock"):
        return [frames[0].f_locals["self"].ident]
    if is_in(frames[0], "/threading.py", "_shutdown"):
        threading = sys.modules["threading"]
        others = (t for t in threading._active.values() if t is not threading._main_thread)
        return [thread.ident for thread in others if not thread.daemon]
    return None


def _handles_signals() -> bool:
    signal = sys.modules["_signal"]
    for number in range(1, 32):
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            # A DataLoader's only reports a worker's death.
            module = getattr(handler, "__module__", None)
            # asyncio.run's stands in for the default one.
            is_runners = getattr(getattr(handler, "func", None), "__name__", "") == "_on_sigint"
            if module != "torch.utils.data._utils.signal_handling" and not is_runners:
                return True
    return False


def _replaced_workers() -> int:
    """Return how many workers the awaited pool has replaced, going by gaps in their numbers."""
    for frames in stacks().values():
        if frames and is_in(frames[0], "/threading.py", "wait"):
            for frame in frames[:5]:
                waited_on = frame.f_locals.get("self")
                is_result = is_in(frame, "/multiprocessing/pool.py", "wait", "next")
                pool = getattr(waited_on, "_pool", None) if is_result else None
                if pool and pool._maxtasksperchild is None:
                    numbers = [w._identity[-1] for w in pool._pool if hasattr(w, "_identity")]
                    return max(numbers) - min(numbers) + 1 - len(numbers) if numbers else 0
    return 0


def _uncaught_error() -> "dict[str, Any]":
    error = getattr(sys, "last_value", None)
    if not isinstance(error, BaseException):
        return {}
    stack: list[tuple[str, str, int]] = []
    link = error.__traceback__
    while link:
        code = link.tb_frame.f_code
        stack.insert(0, (code.co_name, code.co_filename, link.tb_lineno or 0))
        link = link.tb_next
    # Not str(error), which would run the program's own code.
    words = [word for word in error.args if type(word) in (str, int, float)]
    message = ", ".join(map(str, words)).partition("\n")[0]
    name = type(error).__name__
    return {"error": f"{name}: {message}" if message else name, "error_stack": stack[:MAX_FRAMES]}


def _error_file() -> "str | None":
    """Return the file in which a child of torch.multiprocessing.spawn leaves its traceback."""
    process = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
    wrapper = getattr(process, "_target", None)
    if getattr(wrapper, "__module__", None) != "torch.multiprocessing.spawn":
        return None
    path = getattr(process, "_args", (None,))[-1]
    return path if isinstance(path, str) else None


def lock_details(lock: object) -> "tuple[int | None, str | None]":
    """Return the owner of an RLock, and the name of a variable that refers to the lock."""
    owner = repr(lock).partition("owner=")[2].partition(" ")[0]
    names = (name for name, value in _named_values() if value is lock)
    return int(owner) if owner.isdigit() else None, next(names, None)


def _named_values() -> "Iterator[tuple[str, object]]":
    """Yield names and values, the globals first since they are the same in every thread."""
    frames = [frames[0] for frames in stacks().values() if frames]
    for frame in frames:
        yield from frame.f_globals.items()
    for frame in frames:
        yield from getattr(frame.f_locals.get("self"), "__dict__", {}).items()
    for frame in frames:
        yield from frame.f_locals.items()


def variables() -> "dict[int, list[tuple[str, int, dict[str, str]]]]":
    """Return the numbers and booleans in the program's own frames, by thread ident."""
    found = {}
    for ident, frames in stacks().items():
        own = [f for f in frames if not any(part in f.f_code.co_filename for part in NOT_OWN)]
        found[ident] = [
            (frame.f_code.co_name, frame.f_lineno or 0, _numbers_in(frame))
            for frame in own[:MAX_OWN_FRAMES]
        ]
    return found


def _numbers_in(frame: "FrameType") -> "dict[str, str]":
    values = list(frame.f_locals.items())[:MAX_NAMES]
    values += [(n, frame.f_globals[n]) for n in frame.f_code.co_names if n in frame.f_globals]
    numpy = sys.modules.get("numpy")
    scalars = tuple(getattr(numpy, name, bool) for name in ("integer", "floating", "bool_"))
    numbers: dict[str, str] = {}
    for name, value in values:
        kind = type(value)
        if kind is not bool and issubclass(kind, scalars) and kind.__module__ == "numpy":
            value = value.item()
        is_number = type(value) in (bool, float) or (type(value) is int and abs(value) < 1 << 64)
        if is_number and type(name) is str and not name.startswith("__"):
            numbers.setdefault(name, repr(value))
    return numbers
