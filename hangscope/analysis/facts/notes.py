"""Things worth knowing beside any cause."""

from collections import Counter
from collections.abc import Iterator

from hangscope.analysis.activity import Member, Status
from hangscope.analysis.facts.fact import Fact, ranks_of
from hangscope.analysis.situation import Situation
from hangscope.analysis.wording import MAX_LISTED, listed, name_ranks, size_text
from hangscope.model.capture import Node, Thread
from hangscope.model.ranksets import runs_of

NEARLY = 0.98
FULL_BYTES = 1 << 20
SPARE_FDS = 2
MAX_NAPS = 100


def note_facts(situation: Situation) -> Iterator[Fact]:
    world = situation.world
    ranks = [m for m in (*world.ranks.values(), *world.duplicates) if m.status != Status.ENDED]
    crowded, exhausted = {}, {}
    for host, members in world.by_host.items():
        on_node = [member for member in members if member.rank is not None]
        if text := _crowding(on_node):
            crowded[host] = f"{text} on {host}"
        if text := listed(_limits_reached(members[0].node, on_node), "; "):
            exhausted[host] = f"{text} on {host}"
    for kind, found in (("oversubscribed", crowded), ("exhausted", exhausted)):
        if found:
            evidence = list(found.values())[:MAX_LISTED]
            yield Fact(kind, evidence=evidence, values={"what": evidence[0]}, hosts=found)

    alone = [member for member in ranks if member.process.library_size == 1]
    if alone and len(ranks) > 1:
        evidence = [f"{len(ranks)} processes were launched, and MPI_COMM_WORLD has size 1 in them"]
        yield Fact("singletons", alone, evidence=evidence)

    lost = {m: what for m in ranks if m.process.files and (what := _lost_stdin(m))}
    if lost:
        evidence = [f"fd 0 of {name_ranks(ranks_of(lost))} is {listed(lost.values(), ' or ')}"]
        yield Fact("stdin-lost", list(lost), ranks_of(lost), evidence)


def _spins(thread: Thread) -> bool:
    """On a busy node, a thread that naps is often seen waiting for a CPU as well."""
    return thread.mostly_ran and thread.wakeups < MAX_NAPS


def _crowding(ranks: list[Member]) -> str | None:
    by_affinity = Counter(m.process.affinity or "" for m in ranks if _spins(m.lead.thread))
    try:
        cpus = {
            mask: {cpu for run in runs_of(mask) for cpu in run}
            for mask in by_affinity
            if len(mask) < 999
        }
    except ValueError:
        return None
    for mask, allowed in cpus.items():
        count = sum(by_affinity[other] for other, theirs in cpus.items() if theirs <= allowed)
        if count > len(allowed) > 0:
            plural = "s" * (len(allowed) > 1)
            return f"{count} spinning ranks share {len(allowed)} CPU{plural} ({mask})"
    return None


def _limits_reached(node: Node, ranks: list[Member]) -> Iterator[str]:
    for member in ranks:
        process = member.process
        limit = None if process.limits is None else node.limits[process.limits].get("nofile")
        if limit and process.file_count >= limit - SPARE_FDS:
            yield f"{member.name} has {process.file_count} of {limit} file descriptors open"
    if not node.machine:
        return
    for mount in node.machine.mounts:
        free, total = mount.free_bytes, mount.total_bytes
        if total and free is not None and free < min(FULL_BYTES, total * (1 - NEARLY)):
            yield f"{mount.point} is full ({size_text(total)})"
    used, limit = node.machine.cgroup_memory_bytes, node.machine.cgroup_memory_limit
    if used and limit and used > NEARLY * limit:
        yield f"the job's cgroup uses {size_text(used)} of its {size_text(limit)}"


def _lost_stdin(member: Member) -> str | None:
    """A socket, pipe, terminal or input file is what a healthy rank has there."""
    first = member.process.files[0]
    if first.fd != 0:
        return "closed"
    if first.kind in ("directory", "epoll", "other") or first.target.startswith("/dev/shm/"):
        return f"{first.target} ({first.kind})"
    return None
