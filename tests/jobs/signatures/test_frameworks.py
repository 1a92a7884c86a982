"""Hangs in real frameworks. tests/unit/analysis/test_recorded_frameworks.py has them recorded."""

import json

import pytest

from support.frameworks import BY_NAME, CASES, HEALTHY, REPORTED, assert_healthy, python_with
from support.tools import HOME, hangscope, outcome, require, require_x86


@pytest.fixture(autouse=True)
def _x86():
    require_x86()


@pytest.mark.parametrize("case", [*CASES, *REPORTED], ids=lambda case: case.id)
def test_the_cause_is_named(case):
    case.assert_named(case.diagnosis())


@pytest.mark.parametrize("case", [*CASES, *HEALTHY], ids=lambda case: case.id)
def test_the_healthy_job_has_no_cause(case):
    assert_healthy(case.diagnosis(fixed=True))


@pytest.mark.parametrize("name", ["dead_consumer", "cycle_in_server", "thread_lock"])
def test_uvloop(name):
    BY_NAME[name].assert_named(BY_NAME[name].diagnosis(LOOP="uvloop"))


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("name", ["dead_consumer", "cycle_in_server", "nested_submit"])
def test_other_versions_of_python(name, version):
    python = HOME / "conda" / version / "bin/python"
    require(python.exists(), f"conda-forge's Python {version}")
    BY_NAME[name].assert_named(BY_NAME[name].diagnosis(python=python))


@pytest.mark.parametrize(
    "name", ["dead_consumer", "lost_reply", "lock_kept", "nested_tasks", "skipped_sum"]
)
def test_the_oldest_versions_of_the_libraries(name):
    BY_NAME[name].assert_named(BY_NAME[name].diagnosis(python=python_with("oldest"), LOOP="uvloop"))


def test_the_demo_of_asyncio_needs_nothing_installed(tmp_path):
    done = hangscope("demo", "asyncio", "--json", "--window=0.3", cwd=tmp_path)
    assert outcome(json.loads(done.stdout)) == ("hung", "mutex-deadlock", "0")
