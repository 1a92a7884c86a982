"""Starved workers, a lock that is never released, and tasks that no worker can run."""

from collections.abc import Iterator

from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.job.wording import MAX_LISTED, doing_at, plural
from hangscope.analysis.runtimes.dask.cluster import Cluster, Member


def dask_facts(cluster: Cluster) -> Iterator[Fact]:
    if not cluster.is_at_work:
        yield from _lock_facts(cluster)
        yield from _starvation_facts(cluster)
        yield from _worker_facts(cluster)


def _starvation_facts(cluster: Cluster) -> Iterator[Fact]:
    holding = [task for task in cluster.tasks if task.read and task.read.has_slot]
    is_full = holding and len(holding) == cluster.slots and cluster.not_started
    # A task that has given its slot up may yet end, and so may a worker that was not seen.
    has_unseen_workers = cluster.scheduler is not None and not cluster.is_whole
    if not is_full or has_unseen_workers or not all(task.waits_for for task in cluster.tasks):
        return
    for_results = all(task.waits_for == "results" for task in holding)
    is_client_waiting = any(client.waits_for == "results" for client in cluster.clients)
    if not for_results and (not is_client_waiting or any(t.waits_for == "lock" for t in holding)):
        return
    count, waiting = len(holding), cluster.not_started
    share = f"{count} of {count} worker {plural('thread', count)} wait{'s' * (count == 1)}"
    evidence = [
        *map(_line_about, holding[:MAX_LISTED]),
        f"tasks that lack a thread: {waiting}",
    ]
    values = {"fault": "starved" if for_results else "full", "share": share}
    fact = _fact(cluster, holding, evidence, values)
    fact.confidence = "high" if cluster.is_whole else "medium"
    yield fact


def _lock_facts(cluster: Cluster) -> Iterator[Fact]:
    """Only with every worker read is it known that none of them will release a lock."""
    if not cluster.is_whole or not cluster.scheduler:
        return
    for member in cluster.members:
        lock = member.read and member.read.awaits
        if member.waits_for != "lock" or not lock or lock not in cluster.scheduler.taken_locks:
            continue
        holders = cluster.holders_of(lock)
        # A holder that does anything but wait for the cluster may yet release it.
        if not all(_waits_behind_lock(cluster, holder) for holder in holders):
            continue
        evidence = [f"{_line_about(member)}, for the lock `{lock}`"]
        evidence += [f"its holder, {h.name}, is {doing_at(h.thread)}" for h in holders[:2]]
        evidence += [] if holders else ["it is taken, and no running task or client has it"]
        values = {"fault": "lock-cycle" if holders else "lock-kept", "lock": lock}
        fact = _fact(cluster, [member], evidence, values)
        fact.confidence = "medium"  # a holder may keep its lock where it was not looked for
        yield fact
        return


def _waits_behind_lock(cluster: Cluster, holder: Member) -> bool:
    is_for_tasks = holder.waits_for == "results" or holder.waits_for == "lock"
    return is_for_tasks and all(task.waits_for for task in cluster.tasks)


def _worker_facts(cluster: Cluster) -> Iterator[Fact]:
    scheduler = cluster.scheduler
    waiting = [member for member in cluster.members if member.waits_for == "results"]
    if not scheduler or not waiting:
        return
    pending = scheduler.unrunnable + scheduler.queued
    if pending and not scheduler.workers:
        fault = "lost" if scheduler.lost else "no-workers"
    elif pending and scheduler.paused == scheduler.workers and not cluster.tasks:
        fault = "paused"
    elif scheduler.unrunnable and scheduler.needs and all(t.waits_for for t in cluster.tasks):
        fault = "restricted"
    elif scheduler.silent and scheduler.assigned:
        fault, pending = "silent", scheduler.assigned
    else:
        return
    evidence = [
        _line_about(waiting[0]),
        f"the scheduler has {scheduler.workers} {plural('worker', scheduler.workers)}, "
        f"and {pending} {plural('task', pending)} to run",
    ]
    counts = {"lost": scheduler.lost, "paused": scheduler.paused, "silent": scheduler.silent}
    evidence += [f"workers that are {what}: {count}" for what, count in counts.items() if count]
    yield _fact(cluster, waiting, evidence, {"fault": fault, "needs": scheduler.needs or ""})


def _line_about(member: Member) -> str:
    return f"{member.name} is {doing_at(member.thread)}"


def _fact(
    cluster: Cluster, members: list[Member], evidence: list[str], values: dict[str, str]
) -> Fact:
    """Workers that a client has started have no rank, so the client stands for them."""
    states = list(dict.fromkeys(member.state for member in members))
    culprits = ranks_of(states) or ranks_of(client.state for client in cluster.clients)
    values |= {"location": place(members[0].thread.site.location), "call": members[0].thread.doing}
    return Fact("dask", states, culprits, evidence, values)
