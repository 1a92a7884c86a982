"""What hangscope concludes. `--json` prints these records, so keys may be added but not removed."""

from typing import Literal

from msgspec import Struct

from hangscope.model.capture import Gap, RankOrAny

Verdict = Literal["hung", "stalled", "progressing", "failed", "unknown"]
Confidence = Literal["high", "medium", "low"]
Reason = Literal["not finite", "differs", "in condition", "counter"]  # the most telling first
# Ranks are `here`, or part from the others at a `caller`, or came `through` it under a `test`.
LineRole = Literal["here", "caller", "test", "through", "context"]  # the most important first


class Location(Struct, frozen=True, gc=False):
    file: str | None  # its name alone
    line: int | None
    function: str | None
    path: str | None
    source: str | None = None  # the text of the line


class HistoryRow(Struct):
    number: int | None  # of a collective on its communicator
    calls: list[str]  # one for each column
    is_first_difference: bool = False


class History(Struct):
    """The recorded calls of a few ranks, side by side."""

    title: str
    ranks: list[str]  # of each column
    rows: list[HistoryRow]
    location: Location | None = None  # of the call at which the ranks got out of step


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
    tied: list[str] = []  # the culprits of each of several repairs that are equally small
    history: History | None = None  # only of a job that ran under `run --record`


class RequestSummary(Struct, gc=False):
    kind: Literal["send", "recv", "collective"] | None
    peer: RankOrAny | None
    tag: int | Literal["any"] | None
    size: int | None
    members: str | None
    name: str | None = None  # of the call that started a collective
    root: int | None = None
    sequence: int | None = None
    awaits: str | None = None
    communicator: str | None = None  # its name


class ArrivedMessage(Struct, gc=False):
    peer: int | None  # its sender
    tag: int | None
    size: int | None
    communicator: str | None  # its name
    members: str | None
    context: int | None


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
    via: str | None = None  # the library function that the program called, if not this one
    sequence: int | None = None  # its collective's number in the group
    awaits: str | None = None  # the ranks from which its collective still needs something


class RankSummary(Struct, gc=False):
    rank: int
    host: str
    pid: int | None  # None where saved text does not tell it
    waits_for: str | None
    location: Location | None
    call: CallSummary | None
    status: str
    group: int  # into Diagnosis.groups
    arrived: list[ArrivedMessage] | None = None  # and not received
    wait_share: float | None = None  # of the window, from 0 to 1, spent waiting for other ranks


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
    via: str | None = None
    who: str | None = None  # for a row of child processes or threads, in place of ranks


class Edge(Struct, frozen=True):
    waiter: int  # into Diagnosis.groups, as is the next
    target: int
    inferred: bool
    any_of: bool


class RankValue(Struct):
    ranks: str
    value: str


class VariableSummary(Struct):
    name: str
    function: str | None
    values: list[RankValue]
    telling: Reason | None  # why it is worth showing
    more_values: int  # that were left out


class QuotedLine(Struct):
    number: int
    text: str
    role: LineRole
    ranks: str  # that are in a call on this line
    culprit: bool


class Listing(Struct):
    """The lines of one source file that explain where the ranks are."""

    file: str  # its name alone
    path: str
    is_newer: bool  # than the program, so that its lines may have moved
    lines: list[QuotedLine]


class ProgramSummary(Struct):
    ranks: str
    command: str  # the program, and those of its arguments that some other ranks lack


class LastOutput(Struct):
    path: str
    age_seconds: int  # since the file was last written
    lines: list[str]


class JobSummary(Struct):
    id: str
    name: str
    ranks: int
    hosts: str
    library: str
    window: float
    step: str | None
    user: str = ""
    elapsed_seconds: int | None = None
    nodes: int = 0
    cpus: int | None = None  # that the scheduler has given it


class Rate(Struct):
    """The counter of the program's outermost loop that moved."""

    name: str
    value: str
    per_second: float
    loop: str  # its file and line


class Since(Struct):
    """How long a job has stood still. It is an estimate, from when its files were last written."""

    seconds: int | None
    output_age_seconds: int | None
    data_file: str | None
    data_age_seconds: int | None
    node_hours_lost: float | None


class Change(Struct):
    """A variable that has another value in the later of two captures, on the first rank with it."""

    name: str
    function: str | None
    ranks: str  # on which it changed
    before: str
    after: str
    per_second: float | None


class Comparison(Struct):
    """What moved between two captures of a job."""

    seconds: float
    moved_ranks: str  # that are at another line, or have other values
    still_ranks: str
    changes: list[Change]
    output_bytes: int | None  # that were added
    data_file: str | None  # one that was written in between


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
    variables: list[VariableSummary] = []
    source: list[Listing] = []
    programs: list[ProgramSummary] = []  # only where the ranks' commands differ
    output: LastOutput | None = None  # of a live job that is not progressing
    rate: Rate | None = None
    since: Since | None = None  # of a live job that is hung or stalled
    comparison: Comparison | None = None  # with an earlier capture
