"""What the page knows about each rank. Whatever ranks have in common is stored once."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from hangscope.analysis.diagnosis import CallSummary, Diagnosis, RankSummary, RequestSummary
from hangscope.analysis.program.source import Source
from hangscope.logs.lines import lines_of
from hangscope.model.capture import Capture, File, Node, Process, RankOrAny, Syscall, Thread
from hangscope.model.folding import Outline, outlines_of
from hangscope.model.ranksets import shortened
from hangscope.reports.groups import communicator_label, count_of
from hangscope.reports.stack_tree import frame_label
from hangscope.reports.text import first_of, log_end, one_line

# Pipes and ports differ on every rank, so listing all of them would outweigh the capture.
MAX_IN_FULL = 512
MAX_WITH_VARIABLES = 8192  # ranks; in a larger job, only those that are shown in full have them
MAX_THREADS, MAX_THREADS_BRIEF = 100, 8
MAX_FILES, MAX_FILES_BRIEF = 200, 4
MAX_FRAMES = 100
MAX_REQUESTS = 8
MAX_VARIABLES = 64
MAX_SET_LENGTH = 200
MAX_IN_ROW = 24  # characters of a set of ranks
PEER_MARK = "own rank + "
RANK_LOG_LINES = 20
LOG_END_LINES = 40


class _Table(dict[Hashable, int]):
    """A dictionary that gives each distinct key the next free number."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def rank_details(capture: Capture, diagnosis: Diagnosis) -> dict[str, Any]:
    """Return the data for report.js: a short row for each rank, mostly of indices into `shared`."""
    shared = _Table()
    rows = _Rows(capture, diagnosis, shared)
    outlines = outlines_of(capture)
    by_node = [Raw(msgspec.json.encode(rows.of_node(outline))) for outline in outlines]
    own_lines = defaultdict(list)
    for line in lines_of(capture.logs):
        if line.rank is not None:
            own_lines[line.rank].append(line.text)
    return {
        "shared": list(shared),
        "ranksByNode": by_node,
        "hasVariables": any(outline.node.scopes for outline in outlines),
        "logs": [(one_line(log.path), log_end(log, LOG_END_LINES)) for log in capture.logs],
        "lines": {rank: _last_lines(own) for rank, own in own_lines.items()},
    }


class _Rows:
    def __init__(self, capture: Capture, diagnosis: Diagnosis, shared: _Table) -> None:
        self._shared = shared
        self._in_full = _ranks_shown_in_full(diagnosis)
        self._has_every_variable = len(diagnosis.ranks) <= MAX_WITH_VARIABLES
        self._source = Source(capture)
        self._logs = {log.path: at for at, log in enumerate(capture.logs)}
        self._calls: dict[Hashable, int] = {}
        self._by_host: dict[str, list[RankSummary]] = defaultdict(list)
        for summary in diagnosis.ranks:
            self._by_host[summary.host].append(summary)

    def of_node(self, outline: Outline) -> list[Hashable]:
        node, shared = outline.node, self._shared
        summaries = {s.pid or f"rank {s.rank}": s for s in self._by_host.pop(node.host, ())}
        stacks, host, rows = _Stacks(node, shared), shared[one_line(node.host, 80)], []
        whole = cache(outline.whole)
        for equivalents in outline.equivalents:
            in_brief: dict[int, int] = {}  # by the number of open files
            has_variables = self._has_every_variable and bool(node.scopes)
            is_shared = not has_variables and not self._has_own_evidence(equivalents.model)
            each = zip(
                equivalents.places,
                equivalents.pids,
                equivalents.ranks,
                equivalents.file_counts,
                strict=True,
            )
            for place, pid, number, files in each:
                if not (rank := summaries.pop(pid if pid > 0 else f"rank {number}", None)):
                    continue
                if is_shared and rank.rank not in self._in_full:
                    if files not in in_brief:
                        model = replace(
                            equivalents.model,
                            file_count=files,
                            files=equivalents.model.files[: files or None],
                        )
                        in_brief[files] = self._evidence(rank, node, model, stacks)
                    evidence = in_brief[files]
                else:
                    evidence = self._evidence(rank, node, whole().processes[place], stacks)
                awaited = rank.waits_for or ""
                waits_for = shared[_awaited(awaited)] if len(awaited) > MAX_IN_ROW else awaited
                rows.append(
                    (rank.rank, host, pid, rank.group, self._call(rank), waits_for, evidence)
                )
        return list(rows)

    def _has_own_evidence(self, model: Process) -> bool:
        """Return whether even a brief entry names files, which may differ from rank to rank."""
        awaits_files = bool(
            model.threads and model.threads[0].syscall and model.threads[0].syscall.fds
        )
        writes_a_log = any(file.fd in (1, 2) and file.kind == "file" for file in model.files[:3])
        return awaits_files or (writes_a_log and len(self._logs) > 1)

    def _evidence(self, rank: RankSummary, node: Node, process: Process, stacks: "_Stacks") -> int:
        shared, whole = self._shared, rank.rank in self._in_full
        outputs = (self._logs.get(file.target) for file in process.files[:3] if file.fd in (1, 2))
        return shared[
            shared[_threads(process, stacks, whole), len(process.threads)],
            shared[_files(process, whole), max(process.file_count, len(process.files))],
            next((at for at in outputs if at is not None), 0),
            shared[_line(rank)],
            shared[
                _variables(node, process, self._source)
                if whole or self._has_every_variable
                else None
            ],
        ]

    def _call(self, rank: RankSummary) -> int:
        """Return the index of a rank's call in `shared`, which ranks with like neighbours share."""
        call, number = rank.call, rank.rank
        if not call:
            return self._shared[""]
        requests = [
            (r.kind, _offset(r.peer, number), r.tag, r.root, r.size, r.members, r.communicator)
            for r in call.requests or ()
        ]
        arguments = _offset(call.peer, number), call.tag, call.root, call.size
        key = (
            call.name,
            call.via,
            arguments,
            call.communicator,
            call.members,
            call.context,
            *requests,
        )
        if key not in self._calls:
            self._calls[key] = self._shared[_call(call, number)]
        return self._calls[key]


def _offset(peer: RankOrAny | None, rank: int) -> RankOrAny | None:
    return peer - rank if isinstance(peer, int) else peer


def _last_lines(lines: list[str]) -> list[str]:
    earlier = len(lines) - RANK_LOG_LINES
    notice = [f"({earlier} earlier lines are in logs.txt)"] * (earlier > 0)
    return [*notice, *map(one_line, lines[-RANK_LOG_LINES:])]


@lru_cache(maxsize=256)
def _awaited(folded: str | None) -> str:
    return shortened(folded, count_of(folded), MAX_SET_LENGTH) if folded else ""


def _line(rank: RankSummary) -> str:
    at = rank.location
    return one_line(f"{at.path}:{at.line}") + f"\n{one_line(at.source)}" if at and at.source else ""


def _variables(node: Node, process: Process, source: Source) -> Hashable:
    """Return the label of each frame that has variables, with their names and values."""
    frames = []
    for held in (held for thread in process.threads for held in thread.variables):
        scope = node.scopes[held.scope]
        unset = source.unset(scope)
        values = (
            (name, "(may not be set yet)" if name in unset else value or "(optimised out)")
            for name, value in zip(scope.names, held.values, strict=False)
        )
        lines = [one_line(f"{name} = {value}", 100) for name, value in values]
        frames.append((frame_label(scope.frame), "\n".join(first_of(lines, MAX_VARIABLES))))
    return tuple(frames[:MAX_FRAMES])


class _Stacks(dict[int | None, int]):
    """A dictionary from a stack's index in its node to its index in the page's data."""

    def __init__(self, node: Node, shared: _Table) -> None:
        self._node, self._shared = node, shared

    def __missing__(self, index: int | None) -> int:
        frames = () if index is None else self._node.stacks[index]
        labels = first_of([*map(frame_label, frames)], MAX_FRAMES, " frames; see stacks.txt")
        self[index] = self._shared["\n".join(labels)]
        return self[index]


def _ranks_shown_in_full(diagnosis: Diagnosis) -> set[int]:
    """Return the ranks to show in full: one of each group, then the culprits, then the rest."""
    firsts = {rank.group: rank.rank for rank in reversed(diagnosis.ranks)}
    culprits = (rank.rank for rank in diagnosis.ranks if diagnosis.groups[rank.group].culprit)
    leaders = (firsts[group] for group in sorted(firsts))
    chosen: set[int] = set()
    for rank in chain(leaders, culprits, (rank.rank for rank in diagnosis.ranks)):
        if len(chosen) == MAX_IN_FULL:
            break
        chosen.add(rank)
    return chosen


def _call(call: CallSummary, rank: int) -> str:
    requests = call.requests or []
    lines = [f"{call.via}, waiting in"] if call.via else []
    lines += [f"{call.name} {_arguments(call, rank)}"]
    lines += [f"on {on}" for on in [communicator_label(call)] if on]
    pending = Counter(f"pending {r.kind or 'request'} {_arguments(r, rank)}" for r in requests)
    lines += first_of([_times(*entry) for entry in pending.items()], MAX_REQUESTS)
    return "\n".join(one_line(line, 200) for line in lines)


def _times(line: str, count: int) -> str:
    return line if count == 1 else f"{line} ({count} times)"


def _numbers(numbers: tuple[int, ...], limit: int) -> str:
    return ", ".join(first_of([*map(str, numbers)], limit))


def _arguments(call: CallSummary | RequestSummary, rank: int) -> str:
    """Describe a call's arguments.

    A peer is given as its distance from the rank, after PEER_MARK."""
    names = ("tag", "root", "size", *["members"] * isinstance(call, RequestSummary))
    peer = f"{PEER_MARK}{call.peer - rank}" if isinstance(call.peer, int) else call.peer
    values = (("peer", peer), *((name, getattr(call, name, None)) for name in names))
    return ", ".join(
        f"{name} {one_line(str(value), 60)}" for name, value in values if value is not None
    )


def _threads(process: Process, stacks: _Stacks, whole: bool) -> Hashable:
    """Describe a process's threads, with equal ones merged.

    Thread ids are counted from the pid, so that many ranks can share one description."""
    alike: dict[tuple[str, int, int], list[int]] = defaultdict(list)
    for thread in process.threads[: MAX_THREADS if whole else MAX_THREADS_BRIEF]:
        key = _thread(thread), stacks[thread.python_stack], stacks[thread.stack]
        alike[key].append(thread.tid - process.pid)
    return tuple((tuple(offsets), *key) for key, offsets in alike.items())


def _thread(thread: Thread) -> str:
    facts = [thread.name, f"state {thread.state or '?'}", thread.call.name if thread.call else ""]
    facts += [_syscall(thread.syscall), f"wchan {thread.wchan}" if thread.wchan else ""]
    return one_line(" · ".join(filter(None, facts)) + " · holds the GIL" * thread.holds_gil)


def _syscall(syscall: Syscall | None) -> str:
    if not syscall:
        return ""
    on = f"fd {_numbers(syscall.fds, 8)}" if syscall.fds else syscall.path or ""
    return f"{'spins on' if syscall.spinning else 'syscall'} {syscall.name}({on})"


def _files(process: Process, whole: bool) -> Hashable:
    lead = process.threads[0].syscall if process.threads else None
    awaited = set(lead.fds) if lead else set()
    if not whole and not awaited:
        return ()
    files = [file for file in process.files if file.fd in awaited][:MAX_FILES_BRIEF]
    if whole:
        files = sorted(process.files, key=lambda file: file.fd not in awaited)[:MAX_FILES]
    return tuple((file.fd, file.kind, _target(file), file.fd in awaited) for file in files)


def _target(file: File) -> str:
    if tcp := file.tcp:
        counts = {"unsent": tcp.unsent, "unread": tcp.unread, "retransmits": tcp.retransmits}
        queued = "".join(f", {name} {count}" for name, count in counts.items() if count)
        return one_line(f"TCP {tcp.local} -> {tcp.remote} {tcp.state}{queued}")
    watches = f", watching fd {_numbers(file.watches, 32)}" * bool(file.watches)
    return one_line(file.target + watches + f", holds a {file.lock} lock" * bool(file.lock))
