"""Choosing among the signatures that fit: one cause for each fault, and the notes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from hangscope.analysis.diagnosis import Finding
from hangscope.analysis.facts.fact import Fact
from hangscope.analysis.graph.waits import ranks_in
from hangscope.analysis.job.states import ranks_of
from hangscope.analysis.rules.conditions import LogIndex, Match, match
from hangscope.analysis.rules.findings import Hit, finding_of, lowest_confidence
from hangscope.analysis.rules.patterns import SlowPatternError, reset_budgets, search
from hangscope.analysis.rules.signatures import Rule, Signature, SlowSignatureError
from hangscope.analysis.wait_analysis import WaitAnalysis


def find_causes(
    analysis: WaitAnalysis, facts: Iterable[Fact], signatures: list[Signature]
) -> list[Finding]:
    """Return the findings, with the root cause first and the notes last.

    `signatures` are in order of precedence.
    """
    log, findings = LogIndex(analysis.launch.lines), []
    for hit in _chosen_hits(analysis, facts, signatures, log):
        with _blaming(hit.signature):
            findings.append(finding_of(analysis, hit, log))
    return findings


def _chosen_hits(
    analysis: WaitAnalysis, facts: Iterable[Fact], signatures: list[Signature], log: LogIndex
) -> list[Hit]:
    reset_budgets()
    by_kind = defaultdict(list)
    for fact in facts:
        by_kind[fact.kind].append(fact)
    chosen: list[Hit] = []
    explained: set[int] = set()
    for signature in signatures:
        with _blaming(signature):
            hits = [
                hit
                for rule in signature.when
                for fact in by_kind[rule.fact]
                if (found := match(rule, fact, analysis.launch, log))
                if (hit := _hit(signature, rule, fact, found, log))
            ]
        causes = {hit.signature.id for hit in chosen if not hit.is_note}
        if causes and causes.isdisjoint(signature.beside):
            hits = [hit for hit in hits if hit.is_note or _is_another_fault(hit, explained)]
        if hits:
            # A mere guess gives way to the finding that explains it.
            chosen = [hit for hit in chosen if not _is_guess_explained_by(hit, signature)]
            chosen.append(_merged([hit for hit in hits if hit.rule is hits[0].rule]))
        if faults := [hit for hit in hits if not hit.is_note]:
            explained |= _explained_by(analysis, faults)
    return sorted(chosen, key=lambda hit: hit.is_note)


@contextmanager
def _blaming(signature: Signature) -> Iterator[None]:
    try:
        yield
    except SlowPatternError as error:
        raise SlowSignatureError(signature, str(error)) from None


def _hit(signature: Signature, rule: Rule, fact: Fact, found: Match, log: LogIndex) -> Hit | None:
    if rule.culprits == "none":
        culprits: frozenset[int] = frozenset()
    elif fact.kind == "log":
        culprits = _ranks_in_log(rule, found, log)
    elif rule.culprits == "matched":
        culprits = fact.culprits & ranks_of(found.subjects)
        if fact.culprits and not culprits:
            return None
    else:
        culprits = found.blamed or fact.culprits
    return Hit(signature, rule, fact, found, culprits)


def _ranks_in_log(rule: Rule, found: Match, log: LogIndex) -> frozenset[int]:
    if not rule.rank_in_log:
        return frozenset(line.rank for line in found.lines if line.rank is not None)
    named = (search(rule.rank_in_log, line.text, ignore_case=True) for line in log.lines)
    numbers = [int(name[1]) for name in named if name and re.fullmatch("[0-9]{1,7}", name[1] or "")]
    return frozenset(number - rule.first_rank for number in numbers if number >= rule.first_rank)


def _is_guess_explained_by(hit: Hit, signature: Signature) -> bool:
    is_guess = hit.fact.confidence == "low" and not hit.culprits
    return is_guess and hit.signature.id in signature.beside


def _involved(hit: Hit) -> frozenset[int]:
    ranks = ranks_of(hit.fact.subjects)
    return ranks if hit.culprits <= ranks else hit.culprits | ranks


def _is_another_fault(hit: Hit, explained: set[int]) -> bool:
    involved = _involved(hit)
    return bool(involved) and involved.isdisjoint(explained)


def _explained_by(analysis: WaitAnalysis, hits: list[Hit]) -> frozenset[int]:
    """Return the ranks of these faults, and their victims. A fault of no rank explains them all."""
    involved = list(chain.from_iterable(map(_involved, hits)))
    if not involved or not any(hit.culprits for hit in hits):
        return analysis.launch.everyone
    return ranks_in(analysis.graph.reach(involved, backwards=True))


def _merged(hits: list[Hit]) -> Hit:
    """Return one hit for the same fault in several places."""
    if len(hits) == 1:
        return hits[0]
    facts = [hit.fact for hit in hits]
    fact = replace(
        facts[0],
        subjects=[state for found in facts for state in found.subjects],
        evidence=[line for found in facts for line in found.evidence],
        waiters={vertex for found in facts for vertex in found.waiters},
        confidence=lowest_confidence(*(found.confidence for found in facts)),
        majority=min((f.majority for f in facts if f.majority is not None), default=None),
        tied=[side for found in facts for side in found.tied],
        blame_is_certain=all(found.blame_is_certain for found in facts),
    )
    return replace(hits[0], fact=fact, culprits=frozenset().union(*(hit.culprits for hit in hits)))
