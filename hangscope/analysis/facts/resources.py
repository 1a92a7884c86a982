"""Waits for files, pipes, threads and children."""

from collections import defaultdict
from collections.abc import Iterator

from hangscope.analysis.activity import WORKING, Member, Status
from hangscope.analysis.facts.fact import Fact, ranks_of
from hangscope.analysis.kernel_waits import IN_DATALOADER, KernelWait
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex, Waitpoint
from hangscope.analysis.wording import MAX_LISTED, doing_at, listed, name_ranks, syscall_text

_THREAD_WAITS = ("mutex", "gil", "thread", "signal")


def resource_facts(situation: Situation) -> Iterator[Fact]:
    by_kind: dict[str, list[KernelWait]] = defaultdict(list)
    for wait in situation.kernel.waits:
        by_kind[wait.kind].append(wait)
    if waits := by_kind["disk"]:
        yield _disk(situation, waits)
    if waits := by_kind["stdin"]:
        yield _fact(situation, "reading-stdin", waits, [wait.member for wait in waits])
    # A pipe whose reader is at work is slow, not full for good.
    if waits := [wait for wait in by_kind["pipe-write"] if not _is_drained(wait)]:
        fact = _fact(situation, "pipe-full", waits, [wait.member for wait in waits])
        readers = (reader.name for wait in waits for reader in wait.holders)
        fact.values["readers"] = listed(readers) or "a process outside the job"
        yield fact
    if waits := by_kind["lock"]:
        holders = [holder for wait in waits for holder in wait.holders]
        fact = _fact(situation, "file-lock", waits, holders)
        fact.values["lock"] = waits[0].label
        fact.values["holder"] = listed(h.name for h in holders) or "a process outside the job"
        yield fact
    yield from _thread_cycles(situation, [w for kind in _THREAD_WAITS for w in by_kind[kind]])
    yield from _children(situation, by_kind["child"] + by_kind["pipe-read"])


def _fact(situation: Situation, kind: str, waits: list[KernelWait], blamed: list[Member]) -> Fact:
    evidence = []
    for wait in waits[:MAX_LISTED]:
        evidence.append(f"{wait.member.name} is {doing_at(wait.strand)}, waiting for {wait.label}")
        evidence += [f"{h.name}, at its other end, is {doing_at(h.lead)}" for h in wait.holders[:2]]
    subjects = [wait.member for wait in waits]
    ranks = ranks_of(subjects)
    values = {"waiters": name_ranks(ranks) if ranks else subjects[0].name}
    proven = any(wait.vertex in situation.stuck for wait in waits)
    fact = Fact(
        kind, subjects, ranks_of(blamed), list(dict.fromkeys(evidence)), values, proven=proven
    )
    nearby = {
        target for wait in waits[:MAX_LISTED] for target in situation.graph.targets(wait.vertex)
    }
    if any(inferred for point in nearby for _, inferred in situation.graph.edges(point)):
        fact.confidence = "medium"
        fact.evidence.append("inferred: the holder was matched by the file's name")
    return fact


def _is_drained(wait: KernelWait) -> bool:
    return any(h.rank is None and h.status in WORKING and h.process.io_bytes for h in wait.holders)


def _disk(situation: Situation, waits: list[KernelWait]) -> Fact:
    fact = _fact(situation, "uninterruptible", waits, [wait.member for wait in waits])
    first = waits[0]
    mounts = first.member.node.machine.mounts if first.member.node.machine else []
    holding = [m for m in mounts if first.label.startswith(m.point.rstrip("/") + "/")]
    mount = max(holding, key=lambda m: len(m.point), default=None)
    on = f" on the {mount.filesystem} mount {mount.point}" if mount else ""
    fact.values["resource"] = first.label + on
    channel = first.strand.thread.wchan or "an unknown kernel function"
    fact.evidence.append(f"it stayed in state D, in {channel}{on}")
    return fact


def _thread_cycles(situation: Situation, waits: list[KernelWait]) -> Iterator[Fact]:
    graph = situation.graph
    by_vertex: dict[Vertex, KernelWait] = {wait.vertex: wait for wait in waits}
    for cycle in graph.cycles(set(by_vertex)):
        inside = sorted((by_vertex[vertex] for vertex in cycle), key=lambda w: w.strand.thread.tid)
        timed = any(w.kind != "gil" and w.strand.syscall and w.strand.syscall.timed for w in inside)
        if timed or any(target not in cycle for v in cycle for target in graph.targets(v)):
            continue
        evidence = []
        for wait in inside[:MAX_LISTED]:
            owners = listed(str(by_vertex[t].strand.thread.tid) for t in graph.targets(wait.vertex))
            owner = "" if wait.kind == "signal" else f" (owner: thread {owners})"
            thread = f"thread {wait.strand.thread.tid} of {wait.member.name}"
            evidence.append(f"{thread} is {doing_at(wait.strand)}, waiting for {wait.label}{owner}")
        member, kinds = inside[0].member, {wait.kind for wait in inside}
        fact = Fact("thread-cycle", [member], ranks_of([member]), evidence)
        fact.values["through"] = "gil" if "gil" in kinds else "mutex"
        fact.values["threads"] = listed(str(wait.strand.thread.tid) for wait in inside)
        fact.proven = cycle <= situation.stuck
        fact.confidence = "medium" if "signal" in kinds else "high"
        if member.rank is not None:
            yield fact


def _children(situation: Situation, waits: list[KernelWait]) -> Iterator[Fact]:
    stuck: list[KernelWait] = []
    evidence = []
    for wait in waits:
        if wait.member.rank is None or not wait.holders:
            continue
        reached = situation.graph.reach([wait.vertex]) - {wait.vertex}
        helpers = [
            situation.kernel.strands[vertex][0]
            for vertex in reached
            if isinstance(vertex, Waitpoint) and vertex.kind == "process"
        ]
        children = [m for m in helpers if m.process.role != "launcher" and m.status != Status.ENDED]
        if not children or any(child.status in (*WORKING, Status.UNKNOWN) for child in children):
            continue
        # Those that only wait for their parent or their own children are idle, not stuck.
        ends = [m for m in children if not situation.graph.targets(situation.kernel.vertex_of(m))]
        only_sleeps = all(child.status == Status.SLEEPING for child in ends or children)
        matters = wait.vertex in situation.awaited or IN_DATALOADER.search(wait.strand.site.names)
        if only_sleeps and not matters:
            continue
        stuck.append(wait)
        evidence.append(f"{wait.member.name} is {doing_at(wait.strand)}, waiting for a child")
        for child in (ends or children)[:2]:
            syscall = syscall_text(situation.world, child, child.lead)
            evidence.append(
                f"{child.name} is {doing_at(child.lead)} ({syscall or 'no syscall seen'})"
            )
    if stuck:
        members = [wait.member for wait in stuck]
        yield Fact("child-stuck", members, ranks_of(members), evidence[: 2 * MAX_LISTED])
