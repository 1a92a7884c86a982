"""Signatures that a site writes."""

import pytest

from hangscope import diagnose
from hangscope.model.capture import Call
from support.simulation import job_in_calls

ONE_AGAINST_MANY = """
verdict = "hung"
title = "{culprits} left early on {library}"
cause = "Known."
[[when]]
fact = "waiting"
call = "MPI_Finalize"
at_least = 2
version = "%s"
[[when.others]]
call = "MPI_Gather"
at_most = 1
blame = true
"""
GATHER, FINALIZE = Call("MPI_Gather", 0, root=0), Call("MPI_Finalize")


@pytest.mark.parametrize(
    ("calls", "version", "fires"),
    [
        ([GATHER, FINALIZE, FINALIZE], "<5", True),
        ([GATHER, FINALIZE, FINALIZE], ">=5", False),
        ([GATHER, GATHER, FINALIZE, FINALIZE], "<5", False),
        ([GATHER, FINALIZE], "<5", False),
        ([None, FINALIZE, FINALIZE], "<5", False),
    ],
)
def test_ranks_in_one_call_while_one_is_in_another(tmp_path, calls, version, fires):
    (tmp_path / "ours.toml").write_text(ONE_AGAINST_MANY % version)
    first = diagnose(job_in_calls(calls), signatures=[tmp_path]).findings[0]
    expected = ("ours", "hung", "Rank 0 left early on Open MPI 4.1.4")
    assert ((first.signature, first.verdict, first.title) == expected) == fires


def test_a_signature_cannot_raise_the_verdict(tmp_path):
    rule = 'verdict = "hung"\ntitle = "T"\ncause = "C"\n[[when]]\nfact = "waiting"'
    (tmp_path / "ours.toml").write_text(rule)
    diagnosis = diagnose(job_in_calls([None, FINALIZE]), signatures=[tmp_path])
    assert (diagnosis.findings[0].signature, diagnosis.verdict) == ("ours", "stalled")
