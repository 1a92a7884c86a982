"""Turning the processes and reports that text shows into a capture's records."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from functools import partial

from msgspec.structs import replace

from hangscope.model.capture import MAX_RANKS, Call, Report, Stack, Thread
from hangscope.model.recording.tables import Tables
from hangscope.model.recording.variables import FrameValues, printed_number, record_variables
from hangscope.sources.saved_nodes import SavedNodes
from hangscope.sources.text.evidence import Evidence, merged
from hangscope.sources.text.native_stacks import call_of, is_the_programs, syscall_of, with_modules
from hangscope.sources.text.records import Origin, SavedFrame, SavedProcess, SavedThread
from hangscope.sources.text.watchdog_records import is_watchdogs, torch_state

_MPI4PY_CALL = re.compile(r"mpi4py\.MPI\.\w+\.([A-Za-z]\w*)")


def add_evidence(nodes: SavedNodes, evidence: Evidence) -> list[Report]:
    """Add the processes to the nodes, and return the reports with their speakers filled in."""
    reports = [_with_speaker(evidence, *reported) for reported in evidence.reports.values()]
    world_size = min(evidence.world_size, MAX_RANKS) or None
    shared_threads: dict[int, list[Thread]] = {}
    for number, (rank, saved) in enumerate(_processes(evidence), start=1):
        process = nodes.process(saved.origin.host, saved.origin.pid, rank, saved.origin.writer)
        process.name = process.name or _name(saved, rank, number)
        process.command, process.files = saved.command or process.command, saved.files
        process.fatal_error = saved.fatal_error or process.fatal_error
        process.timed_out, process.stopped_by = saved.timed_out, saved.stopped_by
        process.stands_for_many, process.stands_for = saved.origin.is_many, saved.stands_for
        if saved.timed_out:
            process.world_size = process.world_size or world_size
        if not process.threads:
            if saved.order not in shared_threads:
                shared_threads = {saved.order: _threads(saved, nodes.tables_of(process))}
            process.threads = [copy(thread) for thread in shared_threads[saved.order]]
            process.threads[0].tid = process.pid
    _add_speakers(nodes, reports, world_size)
    return reports


def _processes(evidence: Evidence) -> Iterator[tuple[int | None, SavedProcess]]:
    unnumbered = []
    for saved in sorted(evidence.unnumbered.values(), key=lambda saved: saved.order):
        if (rank := evidence.rank_of(saved.origin)) is None:
            unnumbered.append(saved)
        else:
            evidence.by_rank[rank] = merged(evidence.by_rank.get(rank), saved)
    # A launcher's task can be the parent of many ranks, so the ranks' own words come first.
    has_own_words = evidence.by_rank or unnumbered or evidence.reports
    yield from (evidence.by_rank if has_own_words else evidence.reported_dead).items()
    yield from ((None, saved) for saved in unnumbered)


def _with_speaker(evidence: Evidence, origin: Origin, report: Report) -> Report:
    """Fill in the world rank of the process that wrote a report."""
    # A rank in a group is taken for the world rank only if nothing tells of another group.
    speaker = evidence.rank_of(origin) if report.speaker is None else report.speaker
    if speaker is None and not report.group and report.event != "differs":
        speaker = report.member
    return replace(report, speaker=speaker)


def _add_speakers(nodes: SavedNodes, reports: list[Report], world_size: int | None) -> None:
    """Give a record to each rank that reported a wait, with what its watchdog said."""
    by_rank = defaultdict(list)
    for report in reports:
        if report.speaker is not None and report.event in ("waited", "cut-off", "progress"):
            by_rank[report.speaker].append(report)
    is_folded = any(report.event == "folded" for report in reports)
    for rank, own in by_rank.items():
        process = nodes.process("", None, rank)
        process.name = process.name or "process"
        work = list(filter(is_watchdogs, own))
        if work and not process.torch:
            process.torch = torch_state(work, rank, nodes.tables_of(process))
        process.timed_out |= any(report.event == "waited" for report in work)
        if not is_folded:
            process.world_size = process.world_size or world_size


def _name(process: SavedProcess, rank: int | None, number: int) -> str:
    origin = process.origin
    if rank is not None or origin.pid:
        programs = [os.path.basename(word) for word in process.command[:1]]
        names = [thread.name for thread in process.threads[:1] if thread.name != "MainThread"]
        actor = origin.writer if " " not in origin.writer else ""
        return next(filter(None, (*programs, *names, actor)), "process")
    if origin.is_many or process.stands_for:
        return origin.label
    return f"stack {number} ({origin.writer or origin.label})"


def _threads(saved: SavedProcess, tables: Tables) -> list[Thread]:
    threads = [_thread(thread, tables) for thread in saved.threads] or [Thread(0)]
    for at, thread in enumerate(threads):
        thread.tid = thread.tid or -at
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
    """Tell the call from mpi4py's own frames, which only a traceback shows."""
    names = (_MPI4PY_CALL.fullmatch(frame.function or "") for frame in reversed(python))
    return next((Call(f"MPI_{name[1].capitalize()}") for name in names if name), None)


def _variables(frames: list[SavedFrame], stack: Stack) -> Iterator[FrameValues]:
    for saved, frame in zip(frames, stack, strict=True):
        if saved.values and is_the_programs(frame):
            values = {name: printed_number(text) for name, text in saved.values.items()}
            yield FrameValues(frame, {name: v for name, v in values.items() if v is not None})
