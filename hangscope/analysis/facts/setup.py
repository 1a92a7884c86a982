"""Things about a job's set-up that are worth knowing beside any cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.states import ProcessState, Status, ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, listed, name_ranks, plural, size_text
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.hosts import fold_hosts
from hangscope.model.capture import Node, Process, Thread
from hangscope.model.folding import MANY_WAKEUPS, Outline
from hangscope.model.ranksets import runs_of

NEARLY = 0.98
FULL_BYTES = 1 << 20
SPARE_FDS = 2
MAX_NAMED = 64
MAX_AFFINITY_LENGTH = 1000
EquivalentRanks = list[ProcessState]


def setup_facts(analysis: WaitAnalysis) -> Iterator[Fact]:
    launch = analysis.launch
    crowded, exhausted = {}, {}
    by_node: dict[Outline, list[EquivalentRanks]] = {state.outline: [] for state in launch.others}
    for equivalents in (*launch.equivalents, *([state] for state in launch.duplicates)):
        by_node.setdefault(equivalents[0].outline, []).append(equivalents)
    for outline, on_node in by_node.items():
        host = outline.node.host
        if text := _crowding(_affinities_of_spinners(on_node)):
            crowded[host] = text
        if text := listed(_limits_reached(outline.node, on_node), "; "):
            exhausted[host] = text
    for problem, by_host in (("cpus", crowded), ("limit", exhausted)):
        if evidence := _by_hosts(by_host):
            values = {"problem": problem, "what": evidence[0]}
            yield Fact("setup", evidence=evidence, values=values, hosts=by_host)

    live_count = (
        len(launch.ranks) + len(launch.duplicates) - len(launch.ranks_that_are(Status.ENDED))
    )
    # A rank of torch's may have started MPI only by importing it.
    alone = _live_ranks_where(launch, lambda s: s.model.library_size == 1 and not s.model.torch)
    if alone and live_count > 1:
        evidence = [f"{live_count} processes were launched, and MPI_COMM_WORLD has size 1 in them"]
        yield Fact("setup", alone, evidence=evidence, values={"problem": "singletons"})

    lost = _live_ranks_where(launch, lambda state: _lost_stdin(state.model))
    if lost:
        what = listed((_lost_stdin(state.process) for state in lost[:MAX_NAMED]), " or ")
        evidence = [f"fd 0 of {name_ranks(ranks_of(lost))} is {what}"]
        yield Fact("setup", lost, ranks_of(lost), evidence, {"problem": "stdin"})


def _live_ranks_where(
    launch: Launch, holds: Callable[[ProcessState], object]
) -> list[ProcessState]:
    found = launch.processes_where(holds)
    return [state for state in found if state.rank is not None and state.status != Status.ENDED]


def _by_hosts(texts: dict[str, str]) -> list[str]:
    """Nodes of which the same is true share a line."""
    hosts = defaultdict(list)
    for host, text in texts.items():
        hosts[text].append(host)
    lines = [
        f"{text} on {'each of ' * (len(on) > 1)}{fold_hosts(on)}" for text, on in hosts.items()
    ]
    if rest := [host for on in list(hosts.values())[MAX_LISTED:] for host in on]:
        return [*lines[:MAX_LISTED], f"and the like on {fold_hosts(rest)}"]
    return lines


def _spins(thread: Thread) -> bool:
    """On a busy node, a thread that naps is often seen waiting for a CPU as well."""
    return thread.mostly_ran and thread.wakeups < MANY_WAKEUPS


def _affinities_of_spinners(ranks: list[EquivalentRanks]) -> tuple[str, ...]:
    spinners = (
        state
        for equivalents in ranks
        if _spins(equivalents[0].lead.thread)
        for state in equivalents
    )
    return tuple(sorted([state.equivalents.affinities[state.at] or "" for state in spinners]))


@lru_cache(maxsize=64)  # most nodes pin their ranks alike
def _crowding(affinities: tuple[str, ...]) -> str | None:
    spinning = Counter(affinities)
    cpus = {affinity: _cpus_in(affinity) for affinity in spinning}
    for affinity, allowed in cpus.items():
        count = sum(spinning[other] for other, its in cpus.items() if its and its <= allowed)
        if count > len(allowed) > 0:
            shared = f"{len(allowed)} {plural('CPU', len(allowed))}"
            return f"{count} spinning ranks share {shared} ({affinity})"
    return None


def _cpus_in(affinity: str) -> set[int]:
    """Empty for a list that makes no sense."""
    try:
        runs = runs_of(affinity) if len(affinity) < MAX_AFFINITY_LENGTH else []
    except ValueError:
        return set()
    return {cpu for run in runs for cpu in run}


def _limits_reached(node: Node, ranks: list[EquivalentRanks]) -> Iterator[str]:
    for equivalents in ranks:
        process = equivalents[0].model
        limit = None if process.limits is None else node.limits[process.limits].get("nofile")
        for state in equivalents if limit else ():
            count = state.equivalents.file_counts[state.at]
            if count >= (limit or 0) - SPARE_FDS:
                yield f"{state.name} has {count} of {limit} file descriptors open"
    if not node.machine:
        return
    for mount in node.machine.mounts:
        free, total = mount.free_bytes, mount.total_bytes
        if total and free is not None and free < min(FULL_BYTES, total * (1 - NEARLY)):
            yield f"{mount.point} is full ({size_text(total)})"
    used, limit = node.machine.cgroup_memory_bytes, node.machine.cgroup_memory_limit
    if used and limit and used > NEARLY * limit:
        yield f"the job's cgroup uses {size_text(used)} of its {size_text(limit)}"


def _lost_stdin(process: Process) -> str:
    """A socket, pipe, terminal or input file is what a healthy rank has there."""
    if not process.files:
        return ""
    first = process.files[0]
    if first.fd != 0:
        return "closed"
    if first.kind in ("directory", "epoll", "other") or first.target.startswith("/dev/shm/"):
        return f"{first.target} ({first.kind})"
    return ""
