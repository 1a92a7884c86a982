"""Hangs in real frameworks. tests/unit/analysis/test_recorded_frameworks.py has them recorded."""

import json
import sys

import pytest

from support.frameworks import BY_NAME, CASES, HEALTHY, REPORTED, Case, assert_healthy, python_with
from support.jobs import local_job
from support.tools import HOME, hangscope, outcome, require, require_x86
from support.training import await_stillness

CHANGED_INTERNALS = """
import asyncio
async def main():
    del asyncio.tasks.all_tasks
    print("ready", flush=True)
    await asyncio.Queue().get()
asyncio.run(main())
"""
BUSY_SERVER = """
import asyncio, time
async def handle(lock):
    while True:
        async with lock:
            time.sleep(0.01)
            await asyncio.sleep(0.01)
async def main():
    lock = asyncio.Lock()
    print("ready", flush=True)
    await asyncio.gather(*(handle(lock) for _ in range(50)))
asyncio.run(main())
"""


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


def test_a_question_that_fails_leaves_the_stacks_and_says_so():
    with local_job([sys.executable, "-c", CHANGED_INTERNALS], ready=1) as job:
        await_stillness(job)
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis) == ("stalled", None, None)
    assert diagnosis["groups"][0]["doing"] == "event loop"
    assert "no word of asyncio's tasks" in json.dumps(diagnosis["gaps"])


def test_tasks_that_take_turns_at_a_lock_have_no_cause():
    with local_job([sys.executable, "-c", BUSY_SERVER], ready=1, is_niced=False) as job:
        assert_healthy(job.attach(window="0.5"))


def test_dask_is_progressing_while_its_tasks_get_finished():
    with Case("dask_jobs.py", "short_tasks", "", "", "").job() as job:
        assert outcome(job.attach("--deadline=120")) == ("progressing", None, None)


def test_the_demo_of_asyncio_needs_nothing_installed(tmp_path):
    done = hangscope("demo", "asyncio", "--json", "--window=0.3", cwd=tmp_path)
    assert outcome(json.loads(done.stdout)) == ("hung", "mutex-deadlock", "0")
