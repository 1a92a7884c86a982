"""Public copies of real jobs in the frameworks. scripts/record-framework-captures made them."""

import msgspec
import pytest

from hangscope import diagnose, load_bundle
from support.blanking import overclaims, readable_fields
from support.frameworks import CASES, HEALTHY, RECORDED, REPORTED, assert_healthy

ANSWERS = {"event_loop", "thread_pools", "dask", "zmq_sockets"}


def recorded(cases, ending):
    files = ((case, RECORDED / f"{case.id}{ending}.zip") for case in cases)
    return [pytest.param(case, file, id=file.stem) for case, file in files if file.exists()]


def diagnosis_of(capture):
    return msgspec.to_builtins(diagnose(capture))


@pytest.mark.parametrize(("case", "file"), recorded((*CASES, *REPORTED), ""))
def test_the_cause_is_named(case, file):
    case.assert_named(diagnosis_of(load_bundle(file)), with_names=False)


@pytest.mark.parametrize(("case", "file"), recorded((*CASES, *HEALTHY), "-fixed"))
def test_the_healthy_job_has_no_cause(case, file):
    assert_healthy(diagnosis_of(load_bundle(file)))


@pytest.mark.parametrize(("case", "file"), recorded(CASES, ""))
def test_a_question_that_failed_never_raises_the_verdict(case, file):
    capture = load_bundle(file)
    paths = [path for path in readable_fields(capture) if path[-1] in ANSWERS]
    assert [claim for _, claim in overclaims(capture, paths) if "verdict" in claim] == []
