"""Waits for disks, input, pipes and file locks."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.states import WORKING, ProcessState, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, listed, name_ranks
from hangscope.analysis.runtimes.kernel.resource_waits import ResourceWait
from hangscope.analysis.wait_analysis import WaitAnalysis

_OUTSIDER = "a process outside the job"


def resource_facts(analysis: WaitAnalysis, records: list[ResourceWait]) -> Iterator[Fact]:
    by_kind: dict[str, list[ResourceWait]] = defaultdict(list)
    for record in records:
        by_kind[record.kind].append(record)
    if waits := by_kind["disk"]:
        yield _disk_fact(waits)
    if waits := by_kind["stdin"]:
        yield _fact("stdin", waits)
    # A pipe whose reader is at work is slow, not full for good.
    if waits := [wait for wait in by_kind["pipe-write"] if not _is_drained(wait)]:
        fact = _fact("pipe", waits)
        fact.values["readers"] = listed(holder.name for holder in _holders(waits)) or _OUTSIDER
        yield fact
    if waits := by_kind["lock"]:
        fact = _fact("file-lock", waits)
        fact.culprits = ranks_of(_holders(waits))
        fact.values["lock"] = waits[0].point.label
        fact.values["holder"] = listed(holder.name for holder in _holders(waits)) or _OUTSIDER
        fact.evidence[:0] = dict.fromkeys(_locked_paths(waits))
        if any(analysis.graph.wait_of(wait.point).inferred for wait in waits):
            fact.evidence.append("inferred: the holder was matched by the file's name")
        fact.blame_is_certain = not any(analysis.graph.wait_of(w.point).unread for w in waits)
        yield fact


def _fact(on: str, waits: list[ResourceWait]) -> Fact:
    """It blames the waiters."""
    evidence = []
    for _, waiter, point, holders in waits[:MAX_LISTED]:
        name = waiter.state.name
        evidence.append(f"{name} is {doing_at(waiter.thread)}, waiting for {point.label}")
        evidence += [f"{h.name}, at its other end, is {doing_at(h.lead)}" for h in holders[:2]]
    subjects = [state for wait in waits for state in wait.waiter.states]
    ranks = ranks_of(subjects)
    values = {"on": on, "waiters": name_ranks(ranks) if ranks else subjects[0].name}
    waiters = [wait.waiter.vertex for wait in waits]
    return Fact(
        "resource", subjects, ranks, evidence, values, waiters=waiters, blame_is_certain=True
    )


def _locked_paths(waits: list[ResourceWait]) -> Iterator[str]:
    """A label has room only for the file's name."""
    for wait in waits[:MAX_LISTED]:
        syscall = wait.waiter.thread.syscall
        for file in wait.waiter.state.awaited_files(syscall) if syscall else ():
            yield f"the locked file is {file.target}"


def _holders(waits: list[ResourceWait]) -> list[ProcessState]:
    return [holder for wait in waits for holder in wait.holders]


def _is_drained(wait: ResourceWait) -> bool:
    return any(h.rank is None and h.status in WORKING and h.process.io_bytes for h in wait.holders)


def _disk_fact(waits: list[ResourceWait]) -> Fact:
    fact = _fact("disk", waits)
    waiter, path = waits[0].waiter, waits[0].point.label
    machine = waiter.state.node.machine
    mounts = machine.mounts if machine else []
    holding = [mount for mount in mounts if path.startswith(mount.point.rstrip("/") + "/")]
    mount = max(holding, key=lambda mount: len(mount.point), default=None)
    on = f" on the {mount.filesystem} mount {mount.point}" if mount else ""
    fact.values["resource"] = path + on
    channel = waiter.thread.thread.wchan or "an unknown kernel function"
    fact.evidence.append(f"it stayed in state D, in {channel}{on}")
    return fact
