"""Answers one Request on stdin with reports on stdout. See hangscope.model.wire."""

import contextlib
import gc
import os
import pwd
import resource
import socket
import sys
import threading
import time
import traceback
from functools import partial

import msgspec

from hangscope.model.capture import Node
from hangscope.model.verbose import Attempt
from hangscope.model.wire import (
    CONTAINER_USER,
    FINISH,
    LESSON,
    NO_MEMORY,
    Learning,
    Lesson,
    Report,
    Request,
    encode_report,
)

from . import container
from .impossible_values import without_impossible_values
from .log_lines import LogLines, forward_log
from .node.discovery import find_job
from .node.traffic_probe import probe_traffic
from .shared_learning import SharedLearning
from .target.cgroup_memory import limited_cgroups

GRACE_SECONDS = 60
SPARE_BYTES = 48 << 20  # under a memory limit
MEMORY_CHECK_SECONDS = 0.02

_log_lines = LogLines()


def become(uid: int) -> None:
    """Root reads another user's job as that user."""
    if os.geteuid() == 0 and uid != 0:
        account = pwd.getpwuid(uid)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(uid)


def obey(finish: threading.Event, learning: SharedLearning) -> None:
    """Exiting is always safe: the kernel releases whatever we trace."""
    for line in sys.stdin.buffer:
        if line == FINISH:
            finish.set()
        elif line.startswith(LESSON):
            with Attempt("read what other nodes learned", msgspec.DecodeError):
                learning.hear(msgspec.json.decode(line.removeprefix(LESSON), type=Lesson))
    os._exit(0)


def exit_after(seconds: float) -> None:
    time.sleep(seconds)
    os._exit(1)


def yield_memory() -> None:
    """Exit before the job and the collector together reach a limit that they share."""
    cgroups = limited_cgroups(os.getpid())
    while cgroups:
        if not all(cgroup.has_room(SPARE_BYTES) for cgroup in cgroups):
            print(NO_MEMORY, file=sys.stderr, flush=True)
            os._exit(1)
        time.sleep(MEMORY_CHECK_SECONDS)


def send(report: Report, folds: bool = False) -> None:
    report.node = without_impossible_values(report.node)
    if container.is_entered:
        report.node.gaps = list(map(container.with_remedy_for_pods, report.node.gaps))
    if folds:
        from hangscope.model.folding import folded_for_sending  # a small job need not load it

        report.node, folded = folded_for_sending(report.node)
        report.folded = msgspec.Raw(folded)
    report.log = _log_lines.take()
    write(report)


def send_learning(host: str, learning: Learning) -> None:
    write(Report("listed", Node(host), learning=learning))


def write(report: Report) -> None:
    sys.stdout.buffer.write(encode_report(report))
    sys.stdout.buffer.flush()


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects, and hardly any garbage
    host = sys.argv[1] if len(sys.argv) > 1 else os.getenv("SLURMD_NODENAME", socket.gethostname())
    # Ctrl-Z at the user's terminal must never stop us while we hold a thread.
    with contextlib.suppress(PermissionError):  # which a leader of a process group gets
        os.setsid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    send(Report("started", Node(host, complete=False)))
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=Request)
    if request.uid == CONTAINER_USER:
        container.reap_descendants()
        request.uid = container.become_its_user()
    else:
        become(request.uid)
    threading.Thread(target=yield_memory, daemon=True).start()
    if request.verbose:
        forward_log(_log_lines.add)

    finish = threading.Event()
    learning = SharedLearning(host, request.seconds, partial(send_learning, host))
    lifetime = request.window + 4 * request.seconds + GRACE_SECONDS
    threading.Thread(target=obey, args=(finish, learning), daemon=True).start()
    threading.Thread(target=exit_after, args=(lifetime,), daemon=True).start()

    if request.light:
        processes, daemons = find_job(request.uid, host, request.selector)
        send(Report("done", Node(host), probe_traffic(processes, request), daemons=daemons))
        return
    from .node.node_capture import NodeCapture  # which a probe need not pay for
    from .runtimes.known_layouts import KNOWN

    KNOWN.entries.update(request.layouts)
    KNOWN.other_nodes = learning if request.shares_learning else None
    capture = NodeCapture(host, request)
    send(Report("listed", capture.node, daemons=capture.daemons), request.folds)
    capture.take_first_sample()
    if request.window:
        send(Report("sampled", capture.node, layouts=KNOWN.news), request.folds)
        capture.watch(finish)
    capture.close()
    send(Report("done", capture.node, layouts=KNOWN.news), request.folds)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
    os._exit(0)  # threads that are stuck on a dead filesystem cannot be joined
