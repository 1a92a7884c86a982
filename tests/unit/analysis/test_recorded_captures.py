"""Real hangs, as the release of format 1 captured them. scripts/record-captures made the files."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hangscope import load_bundle
from hangscope.analysis.diagnose import diagnose_capture
from support.blanking import SIGNATURES, fields_of_calls, overclaims, readable_fields
from support.catalogue import LOCAL_CASES
from support.tools import TESTS

FOLDER = TESTS / "data/format-1-hangs"
RECORDED = [case for case in LOCAL_CASES if (FOLDER / f"{case.id}.zip").exists()]


@cache
def capture_and_fields(case):
    capture = load_bundle(FOLDER / f"{case.id}.zip")
    return capture, fields_of_calls(capture), list(readable_fields(capture))


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case.id)
def test_a_capture_without_the_newer_evidence_keeps_its_cause(case):
    """It has no word of timers and signal handlers, so nothing in it is proved to be hung."""
    diagnosis = diagnose_capture(capture_and_fields(case)[0], SIGNATURES)
    first = diagnosis.findings[0]
    assert (diagnosis.verdict, first.signature, first.culprits) == (
        "stalled",
        case.signature,
        case.culprits,
    )


@settings(max_examples=2 * settings.default.max_examples)
@given(st.sampled_from(RECORDED), st.booleans(), st.data())
def test_blanking_a_field_never_makes_the_diagnosis_claim_more(case, of_calls, data):
    capture, call_fields, all_fields = capture_and_fields(case)
    path = data.draw(st.sampled_from(call_fields if of_calls else all_fields))
    assert list(overclaims(capture, [path])) == []
