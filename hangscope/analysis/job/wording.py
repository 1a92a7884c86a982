"""Phrases that evidence and reports share."""

import math
import os
from collections.abc import Collection, Hashable, Iterable

from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import IDLING, ProcessState, Status, ThreadState, grouped
from hangscope.model.capture import File, Gap, Library, Operation, Syscall
from hangscope.model.ranksets import fold, shortened

MAX_SET_LENGTH = 36
MAX_LISTED = 4


class Whereabouts(str):
    """Evidence that only says where ranks are, as the table of groups does."""


def short_set(ranks: Collection[int]) -> str:
    return shortened(fold(ranks), len(ranks), MAX_SET_LENGTH)


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def name_ranks(ranks: Collection[int]) -> str:
    return f"{plural('rank', len(ranks))} {short_set(ranks)}"


def ranks_are(ranks: Collection[int]) -> str:
    return f"{name_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'}"


def listed(items: Iterable[str], separator: str = ", ", most: int = MAX_LISTED) -> str:
    """The first few distinct items, and a count of the rest."""
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + more


def at(thread: ThreadState) -> str:
    return f" at {place(thread.site.location)}" if thread.site.location else ""


def doing_at(thread: ThreadState) -> str:
    """`in MPI_Recv at halo.c:41`, or `computing at halo.c:50`."""
    if thread.doing == thread.status:
        return thread.doing + at(thread)
    if thread.call and thread.status in (Status.COMPUTING, *IDLING):
        return f"{thread.status} inside {thread.doing}{at(thread)}"
    return f"in {thread.doing}{at(thread)}"


def by_place(states: Iterable[ProcessState]) -> dict[Hashable, list[ProcessState]]:
    """By what they do, and where."""
    return grouped(states, lambda state: (state.lead.doing, state.lead.site.location))


def whereabouts(states: Iterable[ProcessState]) -> list[str]:
    """One line for each place, the smallest group first."""
    places = by_place([state for state in states if state.rank is not None])
    groups = sorted(places.values(), key=len)[: 2 * MAX_LISTED]
    return [
        Whereabouts(f"{ranks_are([m.rank or 0 for m in group])} {doing_at(group[0].lead)}")
        for group in groups
    ]


def polled_text(thread: ThreadState) -> str | None:
    """Returns a phrase such as `the file lock to go`, for a loop that looks at a file."""
    polled = thread.thread.polled_file
    if not polled or thread.status not in IDLING:
        return None
    change = {True: " to go or change", False: " to appear", None: ""}[polled.exists]
    return f"the file {os.path.basename(polled.path)}{change}"


def duration_text(seconds: int) -> str:
    for unit, scale in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * scale:
            return f"{seconds // scale} {unit}"
    return f"{seconds} s"


def size_text(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size} bytes"


def file_work_text(state: ProcessState) -> str | None:
    """`writing field.txt at 2 MB/s`, for a process that moved through a file in the window."""
    if not any(file.advanced for file in state.model.files):
        return None
    data_files = (file for file in state.process.files if file.fd > 2)
    file = max(data_files, key=lambda file: file.advanced, default=None)
    if not file or not file.advanced or not state.node.window:
        return None
    verb = "writing" if file.writable else "reading"
    return f"{verb} {os.path.basename(file.target)} at {_rate(file.advanced / state.node.window)}"


def _rate(bytes_a_second: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if bytes_a_second >= scale:
            return f"{bytes_a_second / scale:.0f} {unit}/s"
    return f"{math.ceil(bytes_a_second)} B/s"


def operation_text(operation: Operation, peer: str | None = None) -> str:
    """`tag 7 from rank 2`, or `rank 2 to receive tag 7 (1 MiB)`."""
    if operation.collective:
        return operation.collective.name or "a nonblocking collective"
    if peer is None:
        known: dict[object, str] = {None: "an unknown rank", "any": "any rank"}
        peer = known.get(operation.peer) or f"rank {operation.peer}"
    tag = "a message" if operation.tag in (None, "any") else f"tag {operation.tag}"
    if operation.kind == "send":
        size = "" if operation.size is None else f" ({size_text(operation.size)})"
        return f"{peer} to receive {tag}{size}"
    return f"{tag} from {peer}" if operation.kind else "a request that could not be read"


def syscall_text(launch: Launch, state: ProcessState, thread: ThreadState) -> str:
    """`epoll_wait for fd 9 (TCP to rank 1)`."""
    if thread.site.wait_name and not (thread.syscall and thread.syscall.fds):
        return thread.site.wait_name
    seen = [*filter(None, [thread.syscall]), *thread.thread.other_syscalls]
    seen = [syscall for syscall in seen if syscall.fds] or seen[:1]
    seen.sort(key=lambda syscall: syscall.name)
    return ", and ".join(_one_syscall(launch, state, syscall) for syscall in seen[:2])


def epoll_text(launch: Launch, state: ProcessState) -> str:
    """What the process's epoll sets watch, for a thread that was not caught waiting on one."""
    sets = tuple(file.fd for file in state.process.files if file.watches)
    return _one_syscall(launch, state, Syscall("epoll_wait", sets)) if sets else ""


def _one_syscall(launch: Launch, state: ProcessState, syscall: Syscall) -> str:
    files = state.awaited_files(syscall)
    files.sort(key=lambda file: not file.tcp or file.tcp.state == "LISTEN")
    waited = listed((f"fd {file.fd} ({_file_text(launch, state, file)})" for file in files), most=2)
    return f"{syscall.name} for {waited}" if waited else syscall.name


def _file_text(launch: Launch, state: ProcessState, file: File) -> str:
    if file.kind == "epoll":
        return "an empty epoll set"
    if not file.tcp:
        return file.target if file.target.startswith("/") else file.kind
    if file.tcp.state == "LISTEN":
        return f"listening on {file.tcp.local}"
    peer = launch.peer_of(state, file.tcp)
    return f"TCP {file.tcp.state} to {peer.name if peer else file.tcp.remote}"


def gap_text(gap: Gap) -> str:
    return f"{gap.hosts}: {gap.what}" if gap.hosts else gap.what


def library_text(library: Library | None) -> str:
    return f"{library.vendor} {library.version or ''}".strip() if library else ""
