"""From facts and signatures to findings, the root cause first."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from hangscope.analysis.activity import Member
from hangscope.analysis.conditions import LogIndex, Match, match
from hangscope.analysis.diagnosis import Confidence, Finding
from hangscope.analysis.facts import facts_of
from hangscope.analysis.facts.fact import Fact, members_of, ranks_of
from hangscope.analysis.signatures import PLACEHOLDER, Rule, Signature
from hangscope.analysis.sites import place
from hangscope.analysis.situation import Situation
from hangscope.analysis.waitgraph import ranks_in
from hangscope.analysis.wording import Whereabouts, library_text, name_ranks
from hangscope.hosts import fold_hosts
from hangscope.model.ranksets import fold

MAX_EVIDENCE = 16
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
    signature: Signature
    rule: Rule
    fact: Fact
    match: Match
    culprits: frozenset[int]

    @property
    def is_note(self) -> bool:
        """With nothing but a log, what would be a note is the cause."""
        return self.signature.note and self.fact.kind != "log"


def find_causes(situation: Situation, signatures: list[Signature]) -> list[Finding]:
    facts = defaultdict(list)
    for fact in facts_of(situation):
        facts[fact.kind].append(fact)
    log = LogIndex(situation.world.lines)
    chosen: list[Hit] = []
    explained: set[int] = set()
    for signature in signatures:
        hits = [
            hit
            for rule in signature.when
            for fact in facts[rule.fact]
            if (hit := _try(signature, rule, fact, log))
        ]
        causes = {hit.signature.id for hit in chosen if not hit.is_note}
        if causes and causes.isdisjoint(signature.beside):
            hits = [hit for hit in hits if hit.is_note or _is_another_fault(hit, explained)]
        if hits:
            chosen.append(_merged([hit for hit in hits if hit.rule is hits[0].rule]))
        if faults := [hit for hit in hits if not hit.is_note]:
            explained |= _explained_by(situation, faults)
    chosen.sort(key=lambda hit: hit.is_note)
    return [_finding(situation, hit, log) for hit in chosen]


def _try(signature: Signature, rule: Rule, fact: Fact, log: LogIndex) -> Hit | None:
    found = match(rule, fact, log)
    if not found:
        return None
    culprits = frozenset() if rule.culprits == "none" else fact.culprits
    if rule.culprits == "matched":
        culprits &= ranks_of(found.subjects)
        if fact.culprits and not culprits:
            return None
    if fact.kind == "log" and rule.culprits != "none":
        culprits = _ranks_in_log(rule, found, log)
    return Hit(signature, rule, fact, found, culprits)


def _ranks_in_log(rule: Rule, found: Match, log: LogIndex) -> frozenset[int]:
    if not rule.rank_in_log:
        return frozenset(line.rank for line in found.lines if line.rank is not None)
    named = (re.search(rule.rank_in_log, line.text, re.IGNORECASE) for line in log.lines)
    numbers = (name[1] for name in named if name and re.fullmatch("[0-9]{1,7}", name[1] or ""))
    return frozenset(rank for number in numbers if (rank := int(number) - rule.first_rank) >= 0)


def _involved(hit: Hit) -> frozenset[int]:
    return hit.culprits | ranks_of(hit.fact.subjects)


def _is_another_fault(hit: Hit, explained: set[int]) -> bool:
    involved = _involved(hit)
    return bool(involved) and involved.isdisjoint(explained)


def _explained_by(situation: Situation, hits: list[Hit]) -> frozenset[int]:
    """The ranks of these faults, and their victims. A fault of no rank explains them all."""
    involved = frozenset().union(*map(_involved, hits))
    if not involved or not any(hit.culprits for hit in hits):
        return situation.world.everyone
    return ranks_in(situation.graph.reach(involved, backwards=True))


def _merged(hits: list[Hit]) -> Hit:
    """The same fault in several places is one finding."""
    facts = [hit.fact for hit in hits]
    fact = replace(
        facts[0],
        subjects=[member for found in facts for member in found.subjects],
        evidence=[line for found in facts for line in found.evidence],
        proven=any(found.proven for found in facts),
        confidence=min((found.confidence for found in facts), key=_CONFIDENCES.index),
    )
    return replace(hits[0], fact=fact, culprits=frozenset().union(*(hit.culprits for hit in hits)))


def _finding(situation: Situation, hit: Hit, log: LogIndex) -> Finding:
    signature, rule, fact = hit.signature, hit.rule, hit.fact
    concerned = members_of(situation, hit.culprits) or list(hit.match.subjects)
    hosts = fold_hosts(fact.hosts or (member.node.host for member in concerned))
    values = _values(hit, concerned, hosts)

    def text(template: str, **overrides: str) -> str:
        filled = PLACEHOLDER.sub(lambda name: (values | overrides).get(name[1], ""), template)
        return filled[:1].upper() + filled[1:] if template.startswith("{") else filled

    advice = [
        text(hint.advice, hosts=fold_hosts(member.node.host for member in found.subjects))
        for hint in signature.hint
        if (found := match(hint, fact, log))
    ]
    advice += map(text, signature.advice)
    if signature.rerun_with_debug_log and concerned:
        advice += _rerun_advice(concerned[0])

    quoted = list(dict.fromkeys(f"log: {line.text.strip()}" for line in hit.match.lines))[-4:]
    evidence = [*list(dict.fromkeys(fact.evidence))[:MAX_EVIDENCE], *quoted]
    verdict = rule.verdict or signature.verdict
    confidence = min(rule.confidence, fact.confidence, key=_CONFIDENCES.index)
    if situation.world.capture.nodes and not situation.watched:
        verdict, confidence = "unknown", "low"
        evidence.append("from a single sample: these waits may have ended since")
    elif verdict == "hung" and not fact.proven:
        verdict = "stalled"
    return Finding(
        signature.id,
        text(rule.title or signature.title),
        confidence,
        fold(hit.culprits),
        hosts,
        [str(line) for line in evidence],
        advice,
        text(signature.cause),
        signature.experiment and text(signature.experiment),
        verdict,
        hit.is_note,
        [line for line in evidence if not isinstance(line, Whereabouts)],
    )


def _values(hit: Hit, concerned: list[Member], hosts: str) -> dict[str, str]:
    first = concerned[0] if concerned else None
    one = len(hit.culprits) <= 1
    values = {
        "culprits": name_ranks(hit.culprits) if hit.culprits else "a rank",
        "is": "is" if one else "are",
        "s": "s" * one,
        "call": first.lead.doing if first else "its call",
        "location": (first and place(first.lead.site.location)) or "that place",
        "hosts": hosts,
        "library": (first and library_text(first.process.library)) or "the MPI library",
        "line": hit.match.lines[-1].text.strip() if hit.match.lines else "",
    }
    return values | {name: value for name, value in hit.fact.values.items() if value}


def _rerun_advice(member: Member) -> list[str]:
    library = member.process.library
    settings = _DEBUG_SETTINGS.get(library.vendor if library else "", "")
    if not settings or member.environment().get(settings.partition("=")[0], "0") != "0":
        return []
    return [f"For a debug log, rerun with: export {settings}"]
