"""Something true of a job, that a signature can match."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hangscope.analysis.activity import Member
from hangscope.analysis.diagnosis import Confidence
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import Vertex, ranks_in

FABRIC_NOISE_PACKETS = 1000  # a second


@dataclass
class Fact:
    kind: str
    subjects: Sequence[Member] = ()  # what conditions on stacks, files and versions look at
    culprits: frozenset[int] = frozenset()
    evidence: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    hosts: Iterable[str] = ()  # by default the culprits', or else the subjects'
    proven: bool = False  # that the wait cannot end
    confidence: Confidence = "high"


def members_of(situation: Situation, vertices: Iterable[Vertex]) -> list[Member]:
    ranks = situation.world.ranks
    return [ranks[rank] for rank in sorted(ranks_in(vertices)) if rank in ranks]


def ranks_of(members: Iterable[Member]) -> frozenset[int]:
    """A child or wrapper stands for its rank."""
    ranks = (m.rank if m.rank is not None else m.process.rank for m in members)
    return frozenset(rank for rank in ranks if rank is not None)


def minority(sides: Sequence[frozenset[int]]) -> frozenset[int]:
    """All but the largest side; in a tie for that, all."""
    largest = max(map(len, sides), default=0)
    is_tie = sum(len(side) == largest for side in sides) > 1
    return frozenset().union(*(side for side in sides if is_tie or len(side) < largest))


def deadlock_fact(
    situation: Situation,
    kind: str,
    core: set[Vertex],
    culprits: frozenset[int],
    evidence: list[str],
    **values: str,
) -> Fact:
    """With the confidence that the core's edges and stillness allow, and the reasons for less."""
    members = members_of(situation, core)
    doubts = []
    if situation.graph.has_inferred_edge(core):
        doubts.append("inferred: some peers or communicators could not be read")
    near_traffic = (member.lead.thread for member in members if member.near_traffic)
    if any(thread.was_awake and not thread.stayed_in_call for thread in near_traffic):
        doubts.append("not proved: shared memory that they use changed, perhaps by other ranks")
    if any(m.node.fabric_packets > FABRIC_NOISE_PACKETS * m.node.window for m in members):
        doubts.append("not proved: the fabric carries traffic on their nodes, which may be theirs")
    if not core <= situation.stuck:
        doubts.append("not proved: a rank polls, has a second thread, or has an unread request")
    proven = not any(doubt.startswith("not proved") for doubt in doubts)
    confidence: Confidence = "medium" if doubts else "high"
    return Fact(kind, members, culprits, evidence + doubts, values, (), proven, confidence)
