"""From a signature that fits to a finding. Here the evidence limits what a signature may claim."""

from dataclasses import dataclass

from hangscope.analysis.diagnosis import Confidence, Finding
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.proof import Proof, prove_hung
from hangscope.analysis.graph.waits import Vertex, Waitpoint, ranks_in
from hangscope.analysis.job.sites import place
from hangscope.analysis.job.states import ProcessState, ranks_of
from hangscope.analysis.job.wording import (
    MAX_LISTED,
    Whereabouts,
    library_text,
    listed,
    name_ranks,
)
from hangscope.analysis.rules.conditions import LogIndex, Match, match
from hangscope.analysis.rules.sentences import fill, name_others, name_sides
from hangscope.analysis.rules.signatures import Rule, Signature
from hangscope.analysis.wait_analysis import WaitAnalysis
from hangscope.hosts import fold_hosts
from hangscope.model.ranksets import fold

MAX_EVIDENCE = 16
_TIE = "the evidence cannot say which side is wrong, so all of them are named"
_HEDGE = "Not proved: "
_CONFIDENCES: tuple[Confidence, ...] = ("low", "medium", "high")
# Each library's own switch first: where that is set already, a rerun adds nothing.
_DEBUG_SETTINGS = {
    "Intel MPI": "I_MPI_DEBUG=16 I_MPI_HYDRA_DEBUG=1 FI_LOG_LEVEL=warn",
    "Open MPI": "OMPI_MCA_pml_base_verbose=10 OMPI_MCA_btl_base_verbose=30 UCX_LOG_LEVEL=info",
    "MPICH": "MPIR_CVAR_DEBUG_SUMMARY=1 FI_LOG_LEVEL=warn UCX_LOG_LEVEL=info",
    "Cray MPICH": "MPICH_ENV_DISPLAY=1 MPICH_OFI_VERBOSE=1 FI_LOG_LEVEL=warn",
    "MVAPICH": "MV2_SHOW_ENV_INFO=2 MV2_DEBUG_SHOW_BACKTRACE=1",
    "PyTorch": "TORCH_DISTRIBUTED_DEBUG=DETAIL TORCH_CPP_LOG_LEVEL=INFO NCCL_DEBUG=INFO",
}


@dataclass
class Hit:
    """A rule that fits a fact."""

    signature: Signature
    rule: Rule
    fact: Fact
    match: Match
    culprits: frozenset[int]

    @property
    def is_note(self) -> bool:
        """Say whether it is only a note.

        With nothing but a log, what would be a note is the cause.
        """
        is_note = self.signature.note if self.rule.note is None else self.rule.note
        return is_note and self.fact.kind != "log"


def lowest_confidence(*confidences: Confidence) -> Confidence:
    return min(confidences, key=_CONFIDENCES.index)


def finding_of(analysis: WaitAnalysis, hit: Hit, log: LogIndex) -> Finding:
    """Return the finding of a hit.

    A signature can lower the verdict and confidence that the proof allows, not raise them.
    """
    signature, rule, fact = hit.signature, hit.rule, hit.fact
    proof = prove_hung(analysis.graph, fact.waiters)
    unknown = _ranks_that_could_outvote(analysis, fact)
    is_guess = (
        any(doubt.grave for doubt in proof.doubts)
        or bool(proof.unread and not fact.blame_is_certain)
        or bool(unknown)
    )
    verdict = rule.verdict or signature.verdict
    claims_hung = verdict == "hung"
    if claims_hung and not proof.is_hung:
        verdict = "stalled"
    confidence = lowest_confidence(rule.confidence, fact.confidence)
    if is_guess:
        confidence = "low"
    elif proof.unread or proof.has_inferred_wait or (claims_hung and not proof.is_hung):
        confidence = lowest_confidence(confidence, "medium")

    evidence = list(dict.fromkeys(fact.evidence))
    if rest := evidence[MAX_EVIDENCE:]:
        evidence[MAX_EVIDENCE:] = [f"and {len(rest)} more like these"]
    tied = [] if is_guess or hit.culprits != fact.culprits else fact.tied
    evidence += [_TIE] if tied else []
    is_saved = analysis.launch.capture.is_saved
    evidence += _limits_of(analysis, proof, (claims_hung or is_guess) and not is_saved)
    if unknown:
        evidence.append(
            f"not seen, and enough to make the other side the odd one: {name_ranks(unknown)}"
        )
    quoted = dict.fromkeys(f"log: {line.text.strip()}" for line in hit.match.lines)
    evidence += list(quoted)[-MAX_LISTED:]
    capture = analysis.launch.capture
    may_end = claims_hung and bool(proof.doubts) and not is_saved
    hedge = _HEDGE if is_guess or may_end else ""
    if is_saved:
        # Nothing more can be had of a dead job, so even a guess is worth naming.
        verdict = "stalled" if verdict in ("hung", "unknown") else verdict
        is_guess = False
        if capture.nodes:
            confidence = lowest_confidence(confidence, "medium")
        if fact.kind != "log" and verdict == "stalled":
            evidence.append(
                "from one moment of each process: what stood still may only have been slow"
            )
    elif capture.nodes and not analysis.watched:
        verdict, confidence, hedge = "unknown", "low", _HEDGE
        evidence.append("from a single sample: these waits may have ended since")

    text = _Text(analysis, hit, tied, is_guess)
    cause = text.fill(rule.cause or signature.cause)
    if may_end:
        cause = f"The wait may yet end by itself. If it does not: {cause}"
    experiment = signature.experiment if rule.experiment is None else rule.experiment
    if is_saved and signature.experiment_needs_live_job:
        experiment = None
    experiment = fact.experiment or experiment
    return Finding(
        signature=signature.id,
        title=hedge + text.fill(rule.title or signature.title, **text.without_hedge),
        confidence=confidence,
        culprits="" if is_guess else fold(hit.culprits),
        victims="" if is_guess or hit.is_note else fold(_victims(analysis, hit)),
        hosts=text.hosts,
        evidence=[str(line) for line in evidence],
        details=[line for line in evidence if not isinstance(line, Whereabouts)],
        cause=cause,
        advice=_advice(analysis, hit, log, text),
        experiment=text.fill(experiment) if experiment else None,
        verdict=verdict,
        note=hit.is_note,
        tied=[fold(side) for side in tied[:MAX_EVIDENCE]],
        history=fact.history,
    )


class _Text:
    """The values that a hit gives to its signature's sentences."""

    def __init__(
        self, analysis: WaitAnalysis, hit: Hit, tied: list[frozenset[int]], is_guess: bool
    ) -> None:
        concerned = analysis.states_in(hit.culprits) or list(hit.match.subjects)
        self.first = first = concerned[0] if concerned else None
        self.hosts = fold_hosts(hit.fact.hosts or (state.node.host for state in concerned))
        culprits = name_sides(tied) if tied else _culprits_text(hit.culprits, first)
        self._values = {
            "culprits": f"perhaps {culprits}" if is_guess and hit.culprits else culprits,
            "others": name_others(hit.culprits, analysis.launch.size),
            "call": first.lead.doing if first else "its call",
            "location": (first and place(first.lead.site.location)) or "that place",
            "hosts": self.hosts or "its node",
            "library": (first and library_text(first.model.library)) or "the library",
            "line": hit.match.lines[-1].text.strip() if hit.match.lines else "",
        } | {name: value for name, value in hit.fact.values.items() if value}
        # The title of a guess is hedged as a whole.
        self.without_hedge = {"culprits": culprits} if is_guess else {}

    def fill(self, template: str, **overrides: str) -> str:
        return fill(template, self._values | overrides)


def _ranks_that_could_outvote(analysis: WaitAnalysis, fact: Fact) -> frozenset[int]:
    """Return the ranks involved whose place is not known, if they outnumber the majority's lead."""
    if fact.majority is None or len(analysis.unplaced) <= fact.majority:
        return frozenset()
    awaited = analysis.graph.reach(fact.waiters)
    unknown = analysis.unplaced & analysis.graph.reach(awaited, backwards=True)
    return unknown if len(unknown) > fact.majority else frozenset()


def _culprits_text(culprits: frozenset[int], first: ProcessState | None) -> str:
    if culprits:
        return name_ranks(culprits)
    return f"process {first.name}" if first and first.model.rank is None else "a rank"


def _victims(analysis: WaitAnalysis, hit: Hit) -> frozenset[int]:
    """Return the ranks that the culprits hold up, directly or not.

    With no culprit, all that wait.
    """
    if hit.fact.victims is not None:
        return hit.fact.victims - hit.culprits
    if not hit.culprits:
        return analysis.held
    affected = [*hit.culprits, *ranks_of(hit.fact.subjects), *hit.fact.waiters]
    waiting = analysis.graph.reach(affected, backwards=True)
    waiting -= hit.culprits
    return frozenset(filter(waiting.__contains__, analysis.held))


def _limits_of(analysis: WaitAnalysis, proof: Proof, with_doubts: bool) -> list[str]:
    """Return what was not read, and what is not proved."""
    lines = [f"not read, so the waits are inferred: {listed(proof.unread)}"] if proof.unread else []
    for doubt, vertices in proof.doubts.items() if with_doubts else ():
        lines.append(f"not proved for {_names(analysis, vertices)}: {doubt.text}")
    return lines


def _names(analysis: WaitAnalysis, vertices: set[Vertex]) -> str:
    known = analysis.waiters.known
    ranks = ranks_in(vertices) | ranks_of(known[v].state for v in vertices if v in known)
    labels = sorted(vertex.label for vertex in vertices if isinstance(vertex, Waitpoint))
    return name_ranks(ranks) if ranks else listed(labels)


def _advice(analysis: WaitAnalysis, hit: Hit, log: LogIndex, text: _Text) -> list[str]:
    signature, advice = hit.signature, list(hit.fact.advice)
    for hint in signature.hint:
        if found := match(hint, hit.fact, analysis.launch, log):
            hosts = fold_hosts(state.node.host for state in found.subjects)
            advice.append(text.fill(hint.advice, hosts=hosts))
    advice += map(text.fill, signature.advice if hit.rule.advice is None else hit.rule.advice)
    if signature.rerun_with_debug_log and text.first:
        advice += _rerun_advice(text.first)
    return advice


def _rerun_advice(state: ProcessState) -> list[str]:
    library = state.model.library
    settings = _DEBUG_SETTINGS.get(library.vendor if library else "", "")
    if not settings or state.environment().get(settings.partition("=")[0], "0") != "0":
        return []
    return [f"For a debug log, rerun with: export {settings}"]
