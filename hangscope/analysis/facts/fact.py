"""Something true of a job, that a signature can match."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from hangscope.analysis.diagnosis import Confidence, History
from hangscope.analysis.graph.waits import Vertex
from hangscope.analysis.job.states import ProcessState


@dataclass
class Fact:
    """It has no verdict: only the proof over its `waiters` can make a finding `hung`."""

    kind: str  # a key of FACT_KINDS
    subjects: Sequence[ProcessState] = ()  # what a signature's conditions look at
    culprits: frozenset[int] = frozenset()
    evidence: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    hosts: Iterable[str] = ()  # by default the culprits', or else the subjects'
    waiters: Collection[Vertex] = ()  # the waits that it rests on
    confidence: Confidence = "high"
    # Where part of those waits was not read, nobody is blamed unless any reading would blame them.
    blame_is_certain: bool = False
    # Where the smaller side is blamed, by how many ranks the largest leads. 0 for a tie.
    majority: int | None = None
    victims: frozenset[int] | None = None  # where messages, and not the wait graph, tell who waited
    # The culprits of each of several repairs that are equally small. `culprits` has them all.
    tied: list[frozenset[int]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # particular to this job, so it comes first
    experiment: str = ""  # likewise, and so in place of the signature's
    history: History | None = None
