"""Capturing a job."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, is_this_host
from hangscope.model.capture import Capture, Gap, Log, Node
from hangscope.model.folding import outlined_nodes, received_nodes
from hangscope.model.logfile import MAX_LOGS
from hangscope.model.wire import Request, Selector
from hangscope.sources.live import layout_cache, programs
from hangscope.sources.live.daemons import with_missed_daemons
from hangscope.sources.live.fanout import Fanout, OnProgress, Peer
from hangscope.sources.live.parcel.delivery import remedy_for
from hangscope.sources.live.schedulers.base import Target
from hangscope.sources.live.spawned import join_spawned_ranks
from hangscope.sources.live.transports.kubectl import remedy_for_exec
from hangscope.sources.live.transports.registry import TransportChoice, routes_to

Result = TypeVar("Result")

DEFAULT_WINDOW = 2.0
DEFAULT_DEADLINE = 45.0
MAX_PLAIN_HOSTS = 64  # with more, each node folds its ranks before it sends them
MIN_START_SECONDS, MAX_START_SECONDS = 4, 15
SHARE_FOR_SENDING = 0.8  # of the time for the first sample; the rest is kept for the shell


@dataclass(frozen=True)
class Options:
    window: float = DEFAULT_WINDOW
    deadline: float = DEFAULT_DEADLINE  # beyond the window
    transport: TransportChoice = TransportChoice.AUTO
    tries_watchpoint: bool = False
    with_source: bool = True  # source text, and the values of variables
    source_folders: tuple[Path, ...] = ()


def capture_job(
    target: Target,
    options: Options,
    on_progress: OnProgress | None = None,
    while_waiting: Callable[[], None] = lambda: None,
) -> Capture:
    """Capture a running job. Ctrl-C ends the capture early, with what has arrived.

    `while_waiting` runs in a thread once the nodes are busy. Any earlier, it would slow the logins
    and compete with ranks on this machine."""
    job = target.job
    if target.phase == "pending" and not job.pod_troubles:
        raise HangscopeError(
            f"Job {job.id} has not started yet ({job.state}).",
            f"Attach once it runs, or guard it from now on with `hangscope watch {job.id}`.",
        )
    if target.phase == "finished":
        raise HangscopeError(
            f"Job {job.id} has ended ({job.state}).", "Give its output to `hangscope analyze`."
        )
    if target.start_time:
        job = replace(job, elapsed_seconds=max(0, int(time.time() - target.start_time)))
    capture = Capture(
        job, datetime.now().astimezone().isoformat(timespec="seconds"), options.window
    )
    on_progress = on_progress or (lambda *_: None)
    start = time.monotonic()
    sampling_seconds = options.deadline * (0.65 if options.window else 1)
    sending_ends = start + sampling_seconds * SHARE_FOR_SENDING
    fanout = _fanout(target, target.selector, options, sending_ends, while_waiting)
    logs = _in_background(target.read_logs or (lambda: ([], [])))
    interrupted = False
    try:
        # Daemons that were missed mean starting again, so half of the time is kept for that.
        fanout.await_listings(start + sampling_seconds / 2, on_progress)
        if wider := with_missed_daemons(target.selector, fanout.peers.values()):
            fanout.close()
            fanout = _fanout(target, wider, options, sending_ends, while_waiting)
        fanout.await_first_samples(start + sampling_seconds, on_progress)
        _watch(fanout, options, start + options.window + options.deadline, on_progress)
        capture.seconds = round(time.time() - datetime.fromisoformat(capture.taken).timestamp(), 1)
        wait([logs], timeout=start + options.window + options.deadline - time.monotonic())
    except KeyboardInterrupt:
        interrupted = True
    finally:
        with contextlib.suppress(KeyboardInterrupt):
            fanout.close()
    layout_cache.save(target.uid, fanout.relay.layouts)
    _assemble(capture, list(fanout.peers.values()), interrupted)
    late = Gap("", "no logs: they did not come in time", "Attach again with a longer --deadline.")
    found, gaps = logs.result() if logs.done() else ([], [late])
    capture.logs, capture.gaps = [*found, *capture.logs][:MAX_LOGS], capture.gaps + gaps
    if interrupted and not any(node.window for node in outlined_nodes(capture)):
        capture.window = 0.0  # all that arrived is the first sample
    return capture


def _in_background(work: Callable[[], Result]) -> Future[Result]:
    """An executor's threads would keep the program from exiting."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _fanout(
    target: Target,
    selector: Selector,
    options: Options,
    sending_ends: float,
    while_waiting: Callable[[], None],
) -> Fanout:
    seconds = options.deadline * (0.3 if options.window else 0.7)
    request = Request(target.uid, selector, options.window, seconds, target.job.outputs)
    request.tries_watchpoint = options.tries_watchpoint
    request.folds = len(target.job.hosts) > MAX_PLAIN_HOSTS
    request.layouts = layout_cache.load(target.uid)
    request.shares_learning = len(target.job.hosts) > 1
    request.with_source = options.with_source
    request.source_folders = [str(folder.absolute()) for folder in options.source_folders]
    start_seconds = max(options.deadline / 6, min(options.deadline / 3, MIN_START_SECONDS))
    collectors = programs.collectors(request)
    if target.exec_commands and (sender := collectors[-1].sender):
        sender.pack_ahead()  # an image hardly ever has the install
    fanout = Fanout(
        routes_to(target, options.transport),
        [*collectors, programs.shell_fallback(request)],
        min(start_seconds, MAX_START_SECONDS),
        sending_ends,
    )
    idle = "sampled" if options.window or any(map(is_this_host, target.job.hosts)) else "started"
    threading.Thread(target=fanout.once_at, args=(idle, while_waiting), daemon=True).start()
    return fanout


def _watch(fanout: Fanout, options: Options, end: float, on_progress: OnProgress) -> None:
    if options.window and any(peer.stage == "sampled" for peer in fanout.peers.values()):
        began = time.monotonic()
        while (watched := time.monotonic() - began) < options.window:
            on_progress("Watching for progress", watched, options.window)
            time.sleep(min(0.1, options.window - watched))
        fanout.finish(end, on_progress)


def _assemble(capture: Capture, peers: list[Peer], interrupted: bool) -> None:
    gaps: dict[tuple[str, str], list[str]] = defaultdict(list)
    logs: dict[str, Log] = {}
    received = []
    for peer in peers:
        if missing := _gap_of(peer, interrupted):
            gaps[missing].append(peer.host)
        if peer.node and peer.stage not in (None, "started"):
            received.append((_without_logs(peer.node, logs), peer.packed))
        elif peer.silent and not peer.collector_failure:
            capture.silent_hosts.append(peer.host)
    capture.nodes = received_nodes(received)
    if isinstance(capture.nodes, list):
        join_spawned_ranks(capture.nodes)
    capture.logs = list(logs.values())
    capture.gaps = [Gap(fold_hosts(hosts), what, remedy) for (what, remedy), hosts in gaps.items()]
    is_pod_down = any(t.is_down and t.problem != "completed" for t in capture.job.pod_troubles)
    if capture.job.interruption or is_pod_down:
        return  # the scheduler's word is an answer by itself
    if not capture.nodes:
        gap = capture.gaps[0] if capture.gaps else Gap("", "the job has no nodes", "Try again.")
        raise HangscopeError(f"Nothing was captured from {gap.hosts}: {gap.what}.", gap.remedy)
    if not capture.gaps and not any(node.processes for node in outlined_nodes(capture)):
        raise HangscopeError(
            f"No process of job {capture.job.id} was found on {fold_hosts(capture.job.hosts)}.",
            "If the job has just ended, use `hangscope analyze LOGFILE`; else try --pid there. "
            "Where /proc is mounted with hidepid, it hides setuid and setcap programs.",
        )


def _without_logs(node: Node, logs: dict[str, Log]) -> Node:
    """Move a node's logs into `logs`, which keeps one copy of a file that many nodes see."""
    for log in node.logs:
        known = logs.get(log.path)
        if (known and known.size < log.size) or (not known and len(logs) < MAX_LOGS):
            logs[log.path] = log
    return replace(node, logs=[])


def _gap_of(peer: Peer, interrupted: bool) -> tuple[str, str] | None:
    failure = peer.collector_failure and peer.collector_failure.replace(peer.host, "NODE")
    if peer.stage == "done" and not failure:
        return None
    if peer.lost_a_report:
        remedy = "Attach again. If it recurs, look for a login script that filters the output."
        return "its last report was damaged on the way", remedy
    if failure and peer.stage in ("listed", "sampled"):
        return f"the capture broke off: {failure}", remedy_for(failure, "Attach again.")
    if failure:
        remedy = remedy_for(failure, "Install hangscope at the same path on the node.")
        return f"no stacks, because the collector did not start: {failure}", remedy
    if interrupted:
        return "the capture was interrupted", "Attach again, and let it finish."
    if peer.stage:
        return "the capture did not finish in time", "Attach again with a longer --deadline."
    if refusal := peer.failures.get("kubectl"):
        return f"not reached: {refusal.replace(peer.host, 'POD')}", remedy_for_exec(refusal)
    reasons = "; ".join(f"{name}: {why}" for name, why in peer.failures.items())
    return (
        f"not reached ({reasons.replace(peer.host, 'NODE') or 'no answer in time'})",
        "Check that the node is up, and that `ssh NODE true` works with no prompt.",
    )
