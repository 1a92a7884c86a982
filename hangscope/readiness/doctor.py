"""What will and will not work here, found by trying it."""

import contextlib
import platform
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hangscope.errors import HangscopeError
from hangscope.hosts import fold_hosts, is_this_host
from hangscope.model.capture import Gap, Node
from hangscope.model.wire import DENIED_IN_POD, NO_WATCHPOINTS, PTRACE_DENIED
from hangscope.sources.live import programs
from hangscope.sources.live.fanout import run_once
from hangscope.sources.live.schedulers.base import Scheduler, Target
from hangscope.sources.live.schedulers.registry import choose_scheduler
from hangscope.sources.live.session import Options, capture_job
from hangscope.sources.live.targets import target_of_job, target_of_pid
from hangscope.sources.live.transports.kubectl import remedy_for_exec
from hangscope.sources.live.transports.registry import TransportChoice, routes_to
from hangscope.version import VERSION

SECONDS = 24
WINDOW = 0.5
_YAMA_REMEDIES = {
    1: "Start each rank through the wrapper, as in `srun hangscope allow-attach -- ./app`.",
    2: "Ask your administrator for kernel.yama.ptrace_scope=0 or 1.",
    3: "Ask your administrator for kernel.yama.ptrace_scope=0 or 1, which takes a reboot.",
}
_OTHER_DENIAL = (
    "Look for a security module, a container with another user, or a setuid or setcap program. "
    "Until then, the diagnosis rests on process states, files and sockets."
)
_TRANSPORT_REMEDIES = {
    TransportChoice.SSH: "Make `ssh NODE true` work with no prompt, for the host key either.",
    TransportChoice.SRUN: "Check that `srun --overlap --jobid=JOB true` works (Slurm 20.11 on).",
}
_ARM_INSTALL = (
    "drgn has no wheel for aarch64, so pip builds it. That needs gcc, make, pkg-config, and the "
    "headers of Python and elfutils: libdw-dev and libelf-dev, or elfutils-devel."
)


class Check(Struct):
    topic: Literal["scheduler", "transport", "install", "ptrace", "reading"]
    status: Literal["ok", "note", "problem"]
    what: str
    remedy: str = ""


def examine(
    job_id: str | None,
    namespace: str | None = None,
    context: str | None = None,
    selector: str | None = None,
) -> list[Check]:
    """Check a job's nodes, or else this machine.

    Raise HangscopeError only for a job that was named and is not to be found."""
    job_id = selector if job_id is None else job_id
    try:
        scheduler = choose_scheduler(job_id, namespace, context, selector)
    except HangscopeError as error:
        if job_id is not None:
            raise
        checks, target = [Check("scheduler", "note", error.cause, error.remedy)], None
    else:
        checks, target = _scheduler(scheduler, job_id)
    if target:
        return [*checks, *_transports(target), *_nodes(target)]
    remedy = "Run `hangscope doctor JOBID` while a job runs; a short `sleep` will do."
    checks.append(Check("transport", "note", "only this machine was checked", remedy))
    with _test_process() as pid:
        return [*checks, *_nodes(target_of_pid(pid))]


def _scheduler(scheduler: Scheduler, job_id: str | None) -> tuple[list[Check], Target | None]:
    named = target_of_job(job_id, scheduler) if job_id is not None else None
    try:
        own = None if named else scheduler.enclosing_job() or min(scheduler.running_jobs() or [""])
        target = target_of_job(own, scheduler) if own else named
    except HangscopeError as error:
        return [Check("scheduler", "problem", error.cause, error.remedy)], None
    if not target or target.phase != "running":
        about = f"job {target.job.id} is {target.phase}" if target else "you have no running job"
        return [Check("scheduler", "ok", f"{scheduler.name} answers; {about}")], None
    job, end = target.job, target.end_time
    limit = f"its time limit is {(end - time.time()) / 60:.0f} min away" if end else "no time limit"
    what = f"{scheduler.name} job {job.id} runs on {fold_hosts(job.hosts)}; {limit}"
    return [Check("scheduler", "ok", what)], target


def _transports(target: Target) -> Iterator[Check]:
    if all(map(is_this_host, target.job.hosts)):
        yield Check("transport", "ok", "the job runs on this machine alone, and needs none")
        return
    choices = [TransportChoice.SSH, *([TransportChoice.SRUN] if target.allocations else [])]
    if target.exec_commands is not None:
        choices = [TransportChoice.KUBECTL]

    def failures(choice: TransportChoice) -> dict[str, str]:
        peers = run_once(routes_to(target, choice), programs.short_command(":"), SECONDS)
        return {
            peer.host: next(reversed(peer.failures.values()), "no answer")
            for peer in peers
            if peer.stage != "done"
        }

    with ThreadPoolExecutor() as pool:
        failed = dict(zip(choices, pool.map(failures, choices), strict=True))
    lost = set(target.job.hosts).intersection(*failed.values())
    for choice, reasons in failed.items():
        if not reasons:
            yield Check("transport", "ok", f"{choice} reaches every node")
            continue
        reason = next(iter(reasons.values()))
        what = f"{choice} does not reach {fold_hosts(reasons)}: {reason}"
        if lost:
            yield Check(
                "transport",
                "problem",
                what,
                _TRANSPORT_REMEDIES.get(choice) or remedy_for_exec(reason),
            )
        else:
            yield Check("transport", "note", what, "Nothing to do: the other one is used there.")


def _nodes(target: Target) -> Iterator[Check]:
    """Make a short capture as `attach` would, and report all that it could not read."""
    try:
        capture = capture_job(
            target, Options(window=WINDOW, deadline=2 * SECONDS, tries_watchpoint=True)
        )
    except HangscopeError as error:
        yield Check("install", "problem", error.cause, error.remedy)
        return
    for gap in capture.gaps:
        is_minor = gap.what.startswith("no logs")
        what = f"{gap.hosts}: {gap.what}".removeprefix(": ")
        yield Check(
            *(("reading", "note") if is_minor else ("install", "problem")), what, gap.remedy
        )
    yield from processor_checks(capture.nodes, platform.machine())
    collected = [node for node in capture.nodes if node.environments or not node.processes]
    if collected:
        hosts = fold_hosts(node.host for node in collected)
        yield Check("install", "ok", f"the collector of hangscope {VERSION} starts on {hosts}")
    outcomes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in collected:
        if outcome := ptrace_outcome(node):
            outcomes[outcome].append(node.host)
    for (what, remedy), names in outcomes.items():
        yield Check("ptrace", "problem" if remedy else "ok", f"{fold_hosts(names)}: {what}", remedy)
    yield from _other_gaps(collected)
    yield from _watchpoints(collected)


def processor_checks(nodes: Sequence[Node], own: str) -> Iterator[Check]:
    """Say what the install needs on nodes whose CPU is Arm, or is not `own`."""
    hosts: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if node.machine and node.machine.architecture:
            hosts[node.machine.architecture].append(node.host)
    for cpu, names in hosts.items():
        needs = [_ARM_INSTALL] if cpu == "aarch64" else []
        if cpu != own:
            needs.insert(
                0, f"This machine is {own}: install hangscope on a node, and run it there."
            )
        if needs:
            yield Check(
                "install", "note", f"{fold_hosts(names)}: the CPU is {cpu}", " ".join(needs)
            )


def _other_gaps(nodes: list[Node]) -> Iterator[Check]:
    """Report the gaps that no other check covers, each once for all the nodes that have it."""
    hosts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in nodes:
        for gap in node.gaps:
            if not _denies_stacks(gap) and "perf_event_open" not in gap.what:
                hosts[gap.what, gap.remedy].append(node.host)
    for (what, remedy), names in hosts.items():
        yield Check("reading", "note", f"{fold_hosts(names)}: {what}", remedy)


def _denies_stacks(gap: Gap) -> bool:
    return "no stack" in gap.what


def _watchpoints(nodes: list[Node]) -> Iterator[Check]:
    refusing = [
        node.host for node in nodes if node.machine and node.machine.has_watchpoints is False
    ]
    if refusing:
        what = (
            f"{fold_hosts(refusing)}: perf_event_open is denied, so a call's end can be missed, "
            "and a running thread may lack its innermost frames"
        )
        yield Check("ptrace", "note", what, NO_WATCHPOINTS)


def ptrace_outcome(node: Node) -> tuple[str, str] | None:
    """Return whether a node's stacks were read, and any remedy, or None if it had none."""
    processes = [p for p in node.processes if p.role == "rank"] or node.processes
    leads = [p.threads[0] for p in processes if p.threads and p.state not in ("Z", "X")]
    if leads and all(thread.stack is not None for thread in leads):
        return "stacks can be read", ""
    gap = next(filter(_denies_stacks, node.gaps), None)
    if not gap:
        return None
    if PTRACE_DENIED not in gap.what or gap.remedy == DENIED_IN_POD:
        return gap.what, gap.remedy
    scope = (node.machine.ptrace_scope if node.machine else None) or 0
    if scope in _YAMA_REMEDIES:
        return f"Yama forbids reading stacks (ptrace_scope {scope})", _YAMA_REMEDIES[scope]
    return gap.what, _OTHER_DENIAL


@contextlib.contextmanager
def _test_process() -> Iterator[int]:
    """Start a process with a thread of each kind that `attach` reads, and yield its pid."""
    program = Path(__file__).with_name("sample_job.py").read_text()
    with subprocess.Popen([sys.executable, "-Ic", program], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            process.stdout.readline()
            yield process.pid
        finally:
            process.kill()
