"""From the processes that text shows to a capture's records."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from hangscope.model.capture import MAX_RANKS, Call, Frame, Process, Stack, Thread
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import FrameValues, printed_number, record_variables
from hangscope.sources.saved_nodes import SavedNodes
from hangscope.sources.text.native_stacks import PROGRAM, call_of, syscall_of, with_modules
from hangscope.sources.text.records import SavedFrame, SavedProcess, SavedThread
from hangscope.sources.text.watchdog_records import torch_state

_RANK_VARIABLE = re.compile(r"(my_?|world_|global_|mpi_?)?rank|my_?(id|pe)", re.IGNORECASE)
_RANK_ARGUMENT = re.compile(r"--(?:global[-_])?rank[= ](\d{1,7})\b")
_MPI4PY_CALL = re.compile(r"mpi4py\.MPI\.\w+\.([A-Za-z]\w*)")
_STARTS_OF_MAIN_THREADS = ("main", "MAIN__", "_start", "__libc_start_main", "<module>")


def add_processes(nodes: SavedNodes, found: Iterable[SavedProcess], world_size: int) -> None:
    """`world_size` is the least that the text allows."""
    for number, saved in enumerate(_merged(found), start=1):
        origin = saved.origin
        for rank in origin.ranks or (None,):
            is_sole = len(origin.ranks) < 2
            process = nodes.process(origin.host, origin.pid if is_sole else None, rank)
            tables = nodes.tables_of(process)
            process.name = process.name or _name(saved, number)
            process.command, process.files = saved.command or process.command, saved.files
            process.fatal_error = saved.fatal_error or process.fatal_error
            process.timed_out, process.stands_for_many = saved.timed_out, origin.is_many
            if saved.work and not process.torch and rank is not None:
                process.torch = torch_state(saved.work, rank, tables)
            if saved.timed_out:
                process.world_size = min(world_size, MAX_RANKS) or None
            if not process.threads:
                process.threads = _threads(saved, process, tables)


def _merged(found: Iterable[SavedProcess]) -> Iterator[SavedProcess]:
    """One for each process. Its latest stacks count, and a debugger's join the interpreter's."""
    known: dict[Hashable, SavedProcess] = {}
    reported = []
    for saved in found:
        saved.threads = [thread for thread in saved.threads if thread.frames or thread.syscall]
        if saved.is_hearsay:
            reported.append(saved)
        if not saved.threads and not saved.work:
            continue
        saved.threads.sort(key=partial(_is_side_thread, saved))
        origin = saved.origin = replace(saved.origin, ranks=saved.origin.ranks or _own_rank(saved))
        key = origin.ranks or ((origin.host, origin.pid) if origin.pid else id(saved))
        if earlier := known.get(key):
            _take_over(saved, earlier)
        known[key] = saved
    # A launcher's task can be the parent of many ranks, so the ranks' own words come first.
    return iter(known.values() or reported)


def _take_over(later: SavedProcess, earlier: SavedProcess) -> None:
    later.origin = later.origin.over(earlier.origin)
    later.work, later.timed_out = later.work or earlier.work, later.timed_out or earlier.timed_out
    if earlier.timed_out:
        later.fatal_error = None  # whatever it died of came after the timeout
    later.threads = later.threads or earlier.threads
    if earlier.threads and later.threads is not earlier.threads:
        main = later.threads[0]
        has = {frame.is_python for frame in main.frames}
        main.frames += [frame for frame in earlier.threads[0].frames if frame.is_python not in has]


def _is_side_thread(process: SavedProcess, thread: SavedThread) -> bool:
    is_main = thread.name == "MainThread" or (thread.tid and thread.tid == process.origin.pid)
    outermost = (saved.frame.function for saved in thread.frames[-4:])
    return not is_main and not any(name in _STARTS_OF_MAIN_THREADS for name in outermost)


def _own_rank(process: SavedProcess) -> tuple[int, ...]:
    """From its command line, or from its program's variables if they all agree."""
    told = set(_RANK_ARGUMENT.findall(" ".join(process.command)))
    frames = process.threads[0].frames if process.threads and not told else []
    for saved, frame in zip(frames, with_modules(frames), strict=True):
        if _is_the_programs(saved.frame if saved.is_python else frame):
            told |= {v for name, v in saved.values.items() if _RANK_VARIABLE.fullmatch(name)}
    numbers = {int(text) for text in told if re.fullmatch("[0-9]{1,6}", text)}
    return tuple(numbers) if len(numbers) == 1 else ()


def _name(process: SavedProcess, number: int) -> str:
    origin = process.origin
    if origin.ranks or origin.pid:
        programs = [os.path.basename(word) for word in process.command[:1]]
        names = [thread.name for thread in process.threads[:1] if thread.name != "MainThread"]
        return next(filter(None, (*programs, *names)), "process")
    return origin.label if origin.is_many else f"stack {number} ({origin.label})"


def _threads(saved: SavedProcess, process: Process, tables: Tables) -> list[Thread]:
    threads = [_thread(thread, tables) for thread in saved.threads] or [Thread(0)]
    for at, thread in enumerate(threads):
        thread.tid = process.pid if at == 0 else thread.tid or -at
    return threads


def _thread(saved: SavedThread, tables: Tables) -> Thread:
    node = tables.node
    natives = [frame for frame in saved.frames if not frame.is_python]
    scripts = [frame for frame in saved.frames if frame.is_python]
    native, python = with_modules(natives), tuple(frame.frame for frame in scripts)
    thread = Thread(saved.tid or 0, saved.name, holds_gil=saved.holds_gil, samples=1)
    thread.stack = tables.index(node.stacks, native)
    thread.python_stack = tables.index(node.stacks, python) if python else None
    thread.syscall = saved.syscall or syscall_of(native)
    index_of = partial(tables.index, node.communicators)
    thread.call = call_of(native, natives, index_of) or _mpi4py_call(python)
    is_running = (
        bool(native and native[0].function and not thread.syscall)
        if saved.is_running is None
        else saved.is_running
    )
    thread.samples_running = int(is_running)
    for frames, stack in ((natives, native), (scripts, python)):
        record_variables(thread, list(_variables(frames, stack)), tables)
    return thread


def _mpi4py_call(python: Stack) -> Call | None:
    """Only a traceback shows mpi4py's own frames."""
    names = (_MPI4PY_CALL.fullmatch(frame.function or "") for frame in reversed(python))
    return next((Call(f"MPI_{name[1].capitalize()}") for name in names if name), None)


def _variables(frames: list[SavedFrame], stack: Stack) -> Iterator[FrameValues]:
    for saved, frame in zip(frames, stack, strict=True):
        if _is_the_programs(frame):
            values = {name: printed_number(text) for name, text in saved.values.items()}
            yield FrameValues(frame, {name: v for name, v in values.items() if v is not None})


def _is_the_programs(frame: Frame) -> bool:
    is_library = "/site-packages/" in (frame.file or "") or "/lib/python3" in (frame.file or "")
    return frame.module in (PROGRAM, None) and not is_library
