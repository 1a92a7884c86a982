"""What hangscope concludes. `--json` prints these records, so keys may be added but not removed."""

from typing import Literal

from msgspec import Struct

from hangscope.model.capture import Gap, RankOrAny

Verdict = Literal["hung", "stalled", "progressing", "failed", "unknown"]
Confidence = Literal["high", "medium", "low"]


class Finding(Struct):
    signature: str
    title: str
    confidence: Confidence
    culprits: str
    hosts: str
    evidence: list[str]
    advice: list[str]
    cause: str
    experiment: str | None  # the one that separates the causes that remain
    verdict: Verdict
    note: bool
    details: list[str]  # the evidence that the groups do not show already
    victims: str = ""  # the ranks that only wait


class Location(Struct, frozen=True, gc=False):
    file: str | None  # its name alone
    line: int | None
    function: str | None
    path: str | None


class RequestSummary(Struct, gc=False):
    kind: Literal["send", "recv"] | None
    peer: RankOrAny | None
    tag: int | Literal["any"] | None
    size: int | None
    members: str | None


class CallSummary(Struct, gc=False):
    name: str
    peer: RankOrAny | None = None
    tag: int | Literal["any"] | None = None
    root: int | None = None
    members: str | None = None
    requests: list[RequestSummary] | None = None
    size: int | None = None  # bytes
    communicator: str | None = None  # its name
    context: int | None = None  # with the members, its identity


class RankSummary(Struct, gc=False):
    rank: int
    host: str
    pid: int
    waits_for: str | None
    location: Location | None
    call: CallSummary | None
    status: str
    group: int  # into Diagnosis.groups


class Group(Struct):
    """Ranks in the same state, or with no ranks, something else that ranks wait for."""

    ranks: str
    count: int
    status: str
    doing: str
    where: str
    waiting_for: str
    culprit: bool
    victim: bool = False


class Edge(Struct, frozen=True):
    waiter: int  # into Diagnosis.groups, as is the next
    target: int
    inferred: bool
    any_of: bool


class JobSummary(Struct):
    id: str
    name: str
    ranks: int
    hosts: str
    library: str
    window: float
    step: str | None


class Diagnosis(Struct):
    schema: int
    verdict: Verdict
    bundle: str | None
    job: JobSummary
    summary: str  # the first finding's title, or what stands in for it
    findings: list[Finding]
    groups: list[Group]
    edges: list[Edge]
    differences: list[str]
    gaps: list[Gap]
    ranks: list[RankSummary]
