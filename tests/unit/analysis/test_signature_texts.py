"""Every sentence of the built-in signatures, read for one, two and many ranks."""

import re

import pytest

from hangscope import diagnose
from hangscope.analysis.rules.sentences import fill
from hangscope.analysis.rules.signatures import PLACEHOLDER
from hangscope.model.capture import Call
from support.blanking import SIGNATURES
from support.simulation import job_in_calls

ONE, TWO, MANY = "rank 1", "ranks 1,3", "ranks 1-40"
SETS_OF_RANKS = ("culprits", "others", "waiters", "peers", "holder", "ranks")
# A set is a subject where it opens a sentence or a clause. The word after it is then its verb.
CLAUSE = r"(?:^|[.:;,] |\b(?:and|or|but|so|that|which|where|while|how|[Oo]nly) )"
SAME_FOR_ANY_NUMBER = re.compile(
    r"\w+ed|can(not)?|may|did|went|left|made|came|ran|took|hit|lost|gave|stood|sent"
)
# Sentences in which the set is of hosts, of which there are always two.
ALWAYS_SEVERAL = ("{peers} have the same address",)


def templates_of(signature):
    texts = [signature.title, signature.cause, *signature.advice, signature.experiment]
    for rule in signature.when:
        texts += [rule.title, rule.cause, *(rule.advice or ()), rule.experiment]
    texts += [hint.advice for hint in signature.hint]
    return [text for text in texts if text and not text.startswith(ALWAYS_SEVERAL)]


def read(template, name, ranks):
    values = {placeholder[1]: "X" for placeholder in PLACEHOLDER.finditer(template)}
    return fill(template, values | {name: ranks})


def verbs(sentence, ranks):
    subject = rf"{CLAUSE}[Rr]{re.escape(ranks[1:])} (?:(?:never|still|already) )?(\w+)"
    return re.findall(subject, sentence)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_each_verb_agrees_with_its_ranks(signature):
    for template in templates_of(signature):
        for name in SETS_OF_RANKS:
            one, two, many = (verbs(read(template, name, r), r) for r in (ONE, TWO, MANY))
            assert two == many
            for singular, plural in zip(one, many, strict=True):
                agrees = singular.endswith("s") and singular != plural
                assert agrees or SAME_FOR_ANY_NUMBER.fullmatch(singular), (name, template)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.id)
def test_no_title_takes_the_number_of_ranks_for_granted(signature):
    for title in filter(None, [signature.title, *(rule.title for rule in signature.when)]):
        assert not re.search(r"\bthe other(s| ranks)\b", title), "use {others}"
        assert "{" not in read(title, "culprits", ONE)
        assert not re.search(r"[Rr]ank 1 [^;]*each other", read(title, "culprits", ONE)) or (
            re.search("(threads|children) of {culprits}|^Threads", title)
        )


def test_a_name_that_opens_a_sentence_keeps_its_case():
    assert fill("{call} is collective", {"call": "gpaw.GPAW.write"}).startswith("gpaw.")


def test_a_tie_names_its_sides_as_alternatives():
    calls = [Call("MPI_Bcast", 0, root=1, size=8), Call("MPI_Bcast", 0, root=0, size=8)]
    first = diagnose(job_in_calls(calls)).findings[0]
    assert first.cause.startswith("Rank 0 or rank 1 names another root")


def test_the_only_other_rank_is_named():
    first = diagnose(job_in_calls([Call("MPI_Gather", 0, root=0), Call("MPI_Finalize")])).findings
    assert first[0].title == "Rank 0 is stuck in MPI_Gather, and rank 1 has gone on without it"


def test_the_title_of_a_guess_is_hedged_once():
    unread = [Call("MPI_Barrier")] * 2 + [Call("MPI_Allreduce")] * 3
    first = diagnose(job_in_calls(unread)).findings[0]
    assert (first.confidence, first.culprits) == ("low", "")
    assert first.title.startswith("Not proved: ") and "erhaps" not in first.title
