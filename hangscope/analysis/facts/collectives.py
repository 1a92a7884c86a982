"""Ranks that have parted ways at a collective."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from hangscope.analysis import torch
from hangscope.analysis.facts.fact import Fact, deadlock_fact, members_of, minority, ranks_of
from hangscope.analysis.mpi_waits import FINALIZE, Collective, Waiter
from hangscope.analysis.sites import place
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex
from hangscope.analysis.wording import (
    MAX_LISTED,
    Whereabouts,
    at,
    listed,
    ranks_are,
    short_set,
    size_text,
    whereabouts,
)
from hangscope.model.ranksets import unfold

_GATHERS = ("MPI_Gather", "MPI_Gatherv", "MPI_Reduce")
_LEAVING = (FINALIZE, torch.SHUTDOWN)
_SAME_SIZE_EVERYWHERE = ("MPI_Bcast", "MPI_Allreduce", "MPI_Reduce")
_COARRAY_CALL = re.compile(r"(?:_gfortran_caf_|for_rtl_ICAF_)(\w+)")

Sides = dict[Collective, list[Waiter]]


def collective_facts(situation: Situation, core: set[Vertex]) -> Iterator[Fact]:
    yield from _any_deadlock(situation, core)
    sides: Sides = {
        point.key: inside
        for point, waiters in situation.mpi.collectives.items()
        if point in core and isinstance(point.key, Collective)
        if (inside := [waiter for waiter in waiters if waiter.vertex in core])
    }
    staying = {key: waiters for key, waiters in sides.items() if key.name not in _LEAVING}
    if len(sides) < 2 or not staying:
        return
    evidence = _describe(sides)
    yield from _root_alone(situation, core, staying, evidence)
    if len(staying) == 1:
        kind, compared = "collective-skipped", sides
    elif len({key.name for key in staying}) == 1 and len({key[1:3] for key in staying}) > 1:
        kind, compared = "communicators-differ", staying
    else:
        kind, compared = "collectives-differ", staying
    culprits = minority([ranks_of(w.member for w in waiters) for waiters in compared.values()])
    first = min(staying.values(), key=len)[0]
    values = {"call": first.call.name, "location": place(first.strand.site.location)}
    values["calls"] = listed(
        map(_call_text, sorted(compared, key=lambda k: len(sides[k]))), " and "
    )
    values["leavers"] = ranks_are(
        ranks_of(w.member for k in sides.keys() - staying for w in sides[k])
    )
    yield deadlock_fact(situation, kind, core, culprits, evidence, **values)


def size_facts(situation: Situation) -> Iterator[Fact]:
    """All are in one collective, but disagree on how much it carries."""
    for point, waiters in situation.mpi.collectives.items():
        if point.label not in _SAME_SIZE_EVERYWHERE or situation.graph.targets(point):
            continue
        by_size = defaultdict(list)
        for waiter in waiters:
            if waiter.call.size is not None:
                by_size[waiter.call.size].append(waiter.member)
        if len(by_size) > 1:
            sides = {size: ranks_of(members) for size, members in by_size.items()}
            evidence = [
                f"{ranks_are(r)} in {point.label} with {size_text(s)}" for s, r in sides.items()
            ]
            values = {"calls": f"{point.label} with different sizes"}
            subjects = [waiter.member for waiter in waiters]
            culprits = minority(list(sides.values()))
            yield Fact("collectives-differ", subjects, culprits, evidence[:MAX_LISTED], values)


def _call_text(key: Collective) -> str:
    return key.name if key.root is None else f"{key.name} (root {key.root})"


def _describe(sides: Sides) -> list[str]:
    lines = []
    for key, waiters in sorted(sides.items(), key=lambda side: len(side[1]))[: 2 * MAX_LISTED]:
        first = waiters[0]
        name = first.communicator(first.call.communicator).name
        on = f" on {name}" if name else ""
        if key.members and not name:
            on = f" on communicator {key.context} of ranks {short_set(unfold(key.members))}"
        ranks = ranks_are(ranks_of(waiter.member for waiter in waiters))
        line = f"{ranks} in {_call_text(key)}{on}{at(first.strand)}"
        has_twin = sum(other.name == key.name for other in sides) > 1
        lines.append(line if has_twin else Whereabouts(line))
    return lines


def _root_alone(
    situation: Situation, core: set[Vertex], staying: Sides, evidence: list[str]
) -> Iterator[Fact]:
    for key, (waiter, *company) in staying.items():
        rank = waiter.member.rank
        if company or key.name not in _GATHERS or rank is None or key.root not in (rank, None):
            continue
        if any(other.name == key.name for other in staying if other != key):
            continue
        guessed = ["inferred: it is the root, since only a root waits for the others"]
        lines = evidence + guessed * (key.root is None) + _placement(situation)
        fact = deadlock_fact(situation, "root-alone", core, frozenset([rank]), lines)
        fact.confidence = "medium" if key.root is None else fact.confidence
        yield fact


def _placement(situation: Situation) -> list[str]:
    world = situation.world
    counts = Counter(member.node.host for member in world.ranks.values())
    if world.finalised:
        return []
    if len(set(counts.values())) > 1:
        return [f"ranks are placed unevenly: {listed(f'{n} on {h}' for h, n in counts.items())}"]
    partial = [
        f"{counts[node.host]} of {node.machine.cpus} CPUs on {node.host}"
        for node in world.capture.nodes
        if node.machine and 0 < counts[node.host] < node.machine.cpus
    ]
    shared = world.capture.job.exclusive is False
    return (
        [f"nodes are only partly reserved, with ranks on {listed(partial)}"]
        if partial and shared
        else []
    )


def _any_deadlock(situation: Situation, core: set[Vertex]) -> Iterator[Fact]:
    """For signatures that know a deadlock by the frames in it."""
    # Those in a collective count as its side, even where nobody in the core waits for them.
    beside = (
        w.vertex
        for point, ws in situation.mpi.collectives.items()
        if point in core
        for w in ws
        if point.label != FINALIZE
    )
    members = members_of(situation, core.union(beside))
    sides = defaultdict(list)
    for member in members:
        sides[member.lead.doing].append(member)
    if len(sides) > 1:
        culprits = minority([ranks_of(side) for side in sides.values()])
        yield deadlock_fact(situation, "deadlock", core, culprits, whereabouts(members))

    images = defaultdict(list)
    for member in members:
        if calls := _COARRAY_CALL.findall(member.lead.site.names):
            where = f"{calls[-1].replace('_', ' ').lower()} ({member.lead.doing}){at(member.lead)}"
            images[where].append(member)
    if images:
        sets = {where: ranks_of(group) for where, group in images.items()}
        evidence = [
            f"image{'s' * (len(ranks) > 1)} {short_set([rank + 1 for rank in ranks])}: {where}"
            for where, ranks in sets.items()
        ]
        yield deadlock_fact(
            situation, "coarray-deadlock", core, minority(list(sets.values())), evidence
        )
