"""What the page knows about each rank. Whatever ranks have in common is stored once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from hangscope.analysis.diagnosis import CallSummary, Diagnosis, RankSummary, RequestSummary
from hangscope.model.capture import Capture, File, Node, Process, Syscall, Thread
from hangscope.model.loglines import lines_of
from hangscope.model.ranksets import shortened
from hangscope.reports.groups import communicator_label, count_of
from hangscope.reports.stack_tree import frame_label
from hangscope.reports.text import first_of, log_end, one_line

# Pipes and ports differ on every rank, so listing all of them would outweigh the capture.
MAX_IN_FULL = 512
MAX_THREADS, MAX_THREADS_BRIEF = 100, 8
MAX_FILES, MAX_FILES_BRIEF = 200, 4
MAX_FRAMES = 100
MAX_REQUESTS = 8
MAX_VARIABLES = 64
MAX_SET_LENGTH = 200
RANK_LOG_LINES = 20
LOG_END_LINES = 40


class _Table(dict[Hashable, int]):
    """Numbers each distinct value."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def rank_details(capture: Capture, diagnosis: Diagnosis) -> dict[str, Any]:
    """A rank is a row of numbers, most of them indices into `shared`. report.js names them."""
    shared, rows = _Table(), []
    in_full = set(islice(_most_telling(diagnosis), MAX_IN_FULL))
    logs = {log.path: at for at, log in enumerate(capture.logs)}
    by_host: dict[str, dict[int | str, RankSummary]] = defaultdict(dict)
    for summary in diagnosis.ranks:
        by_host[summary.host][summary.pid or f"rank {summary.rank}"] = summary
    for node in capture.nodes:
        stacks = _Stacks(node, shared)
        for process in node.processes:
            key = process.pid if process.pid > 0 else f"rank {process.rank}"
            if not (rank := by_host[node.host].pop(key, None)):
                continue
            whole = rank.rank in in_full
            outputs = (logs.get(file.target) for file in process.files[:3] if file.fd in (1, 2))
            rows.append(
                (
                    rank.rank,
                    shared[one_line(node.host, 80)],
                    process.pid,
                    rank.group,
                    shared[_call(rank.call)],
                    shared[_awaited(rank.waits_for)],
                    shared[_threads(process, stacks, whole), len(process.threads)],
                    shared[_files(process, whole), max(process.file_count, len(process.files))],
                    next((at for at in outputs if at is not None), 0),
                    shared[_line(rank)],
                    shared[_variables(node, process) if whole else None],
                )
            )
    own_lines = defaultdict(list)
    for line in lines_of(capture.logs):
        if line.rank is not None:
            own_lines[line.rank].append(line.text)
    return {
        "shared": list(shared),
        "ranks": sorted(rows),
        "hasVariables": any(node.scopes for node in capture.nodes),
        "logs": [(one_line(log.path), log_end(log, LOG_END_LINES)) for log in capture.logs],
        "lines": {rank: _last_lines(own) for rank, own in own_lines.items()},
    }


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


def _variables(node: Node, process: Process) -> Hashable:
    """For each frame that has any, its label and each name with its value."""
    frames = []
    for held in (held for thread in process.threads for held in thread.variables):
        scope = node.scopes[held.scope]
        pairs = zip(scope.names, held.values, strict=False)
        lines = [one_line(f"{name} = {value or '(optimised out)'}", 100) for name, value in pairs]
        frames.append((frame_label(scope.frame), "\n".join(first_of(lines, MAX_VARIABLES))))
    return tuple(frames[:MAX_FRAMES])


class _Stacks(dict[int | None, int]):
    """From a node's number for a stack to the page's."""

    def __init__(self, node: Node, shared: _Table) -> None:
        self._node, self._shared = node, shared

    def __missing__(self, index: int | None) -> int:
        frames = () if index is None else self._node.stacks[index]
        labels = first_of([*map(frame_label, frames)], MAX_FRAMES, " frames; see stacks.txt")
        self[index] = self._shared["\n".join(labels)]
        return self[index]


def _most_telling(diagnosis: Diagnosis) -> Iterator[int]:
    """One of each group, then the culprits, then the rest."""
    firsts: dict[int, int] = {}
    for rank in diagnosis.ranks:
        firsts.setdefault(rank.group, rank.rank)
    culprits = (rank.rank for rank in diagnosis.ranks if diagnosis.groups[rank.group].culprit)
    leaders = (firsts[group] for group in sorted(firsts))
    return iter(dict.fromkeys(chain(leaders, culprits, (rank.rank for rank in diagnosis.ranks))))


def _call(call: CallSummary | None) -> str:
    if not call:
        return ""
    requests = call.requests or []
    lines = [f"{call.via}, waiting in"] if call.via else []
    lines += [f"{call.name} {_arguments(call)}"]
    lines += [f"on {on}" for on in [communicator_label(call)] if on]
    pending = Counter(f"pending {r.kind or 'request'} {_arguments(r)}" for r in requests)
    lines += first_of([_times(*entry) for entry in pending.items()], MAX_REQUESTS)
    return "\n".join(one_line(line, 200) for line in lines)


def _times(line: str, count: int) -> str:
    return line if count == 1 else f"{line} ({count} times)"


def _numbers(numbers: tuple[int, ...], limit: int) -> str:
    return ", ".join(first_of([*map(str, numbers)], limit))


def _arguments(call: CallSummary | RequestSummary) -> str:
    names = ("peer", "tag", "root", "size", *["members"] * isinstance(call, RequestSummary))
    values = ((name, getattr(call, name, None)) for name in names)
    return ", ".join(
        f"{name} {one_line(str(value), 60)}" for name, value in values if value is not None
    )


def _threads(process: Process, stacks: _Stacks, whole: bool) -> Hashable:
    """Those that read the same are one. Ids count from the pid, which makes many ranks' equal."""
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
