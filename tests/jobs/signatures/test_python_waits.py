"""Python's own waits, in real programs with no ranks."""

import json
from contextlib import closing

import pytest

from hangscope import load_bundle
from hangscope.collectors.runtimes.python import interpreter
from hangscope.collectors.runtimes.python.answer import QUESTION, Variables
from hangscope.collectors.target.address_space import AddressSpace
from hangscope.collectors.target.live import LiveProcess
from support.blanking import overclaims, readable_fields
from support.tools import causes, finding, hangscope, marked_line, outcome, require_x86, wait_until
from support.training import await_stillness, python_job

# The verdict, the signature, the wait's name, and a part of the evidence.
CASES = {
    "lock_order": ("hung", "mutex-deadlock", "Lock.acquire", "the lock `table` (owner: thread"),
    "lock_twice": ("hung", "mutex-deadlock", "Lock.acquire", "no other thread"),
    "join_under_lock": ("hung", "mutex-deadlock", "Thread.join", "the lock `table` (owner"),
    "empty_queue": ("hung", "producer-gone", "Queue.get", "ValueError: corrupt sample"),
    "process_queue": ("hung", "producer-gone", "Queue.get", "ValueError: corrupt sample"),
    "nested_future": ("hung", "pool-starved", "Future.result", "the pool's queue holds 1 task"),
    "killed_worker": ("hung", "producer-gone", "Pool.map", "every worker"),
    "failed_exit": ("hung", "exit-blocked", "exit", "raised ValueError: loss is NaN"),
    "stuck_child": ("stalled", "child-stuck", "subprocess.run", "cat (pid"),
}
WITH_BUSY_CHILD = ("killed_worker", "stuck_child")


@pytest.mark.parametrize("case", CASES)
def test_hang(case):
    require_x86()
    verdict, signature, wait, evidence = CASES[case]
    with python_job(case) as job:
        await_stillness(job)
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis) == (verdict, signature, "0")
    assert causes(diagnosis) == [signature]
    assert diagnosis["groups"][0]["doing"] == wait
    found = "\n".join(finding(diagnosis, signature)["evidence"])
    assert evidence in found
    assert "futex" not in json.dumps([diagnosis["findings"], diagnosis["groups"]])
    if case == "failed_exit":
        assert f"python_waits.py:{marked_line('python_waits.py', 'raise')}" in found
    capture = load_bundle(diagnosis["bundle"])
    answers = [path for path in readable_fields(capture) if {"python", "python_wait"} & set(path)]
    assert list(overclaims(capture, answers)) == []


def test_a_wait_for_the_gil_is_called_that():
    with python_job("gil_kept") as job:

        def row_of_main_thread():
            first = job.attach(window="0.3")["groups"][0]
            return first if first["doing"] == "futex" else None

        assert wait_until(row_of_main_thread, "the wait")["waiting_for"].startswith("the GIL")


@pytest.mark.parametrize("case", CASES)
def test_near_miss(case):
    with python_job(case, "fixed") as job:
        await_stillness(job, running=case in WITH_BUSY_CHILD)
        diagnosis = job.attach(window="0.3")
    assert diagnosis["verdict"] == ("progressing" if case in WITH_BUSY_CHILD else "stalled")
    assert causes(diagnosis) == []


@pytest.mark.parametrize("variant", [[], ["fixed"]])
def test_a_wait_for_an_event_is_how_a_server_stands_by(variant):
    with python_job("server", *variant) as job:
        await_stillness(job)
        assert outcome(job.attach(window="0.3")) == ("stalled", None, None)


def test_numbers_are_read_unless_the_source_is_left_out():
    require_x86()
    with python_job("lock_order") as job:
        await_stillness(job)
        node = load_bundle(job.attach(window="0")["bundle"]).nodes[0]
        assert not load_bundle(job.attach("--no-source", window="0")["bundle"]).nodes[0].scopes
    values = {
        name: value
        for read in node.processes[0].threads[0].variables
        for name, value in zip(node.scopes[read.scope].names, read.values, strict=True)
    }
    assert values == {"lingers": "false", "retries": "3", "loss": "nan", "broken": "true"}


def test_an_interpreter_of_another_version_compiles_the_question_itself(monkeypatch):
    require_x86()
    monkeypatch.setattr(interpreter, "MAGIC_NUMBER", b"none")
    monkeypatch.setattr(interpreter, "_compiled", {})
    with python_job("lock_order") as job, closing(LiveProcess(job.pid)) as process:
        await_stillness(job)
        copy = interpreter.Interpreter(AddressSpace(process), job.pid, [], is_running=False)
        copy.load(QUESTION)
        threads = copy.ask("variables", Variables).values()
    assert any(values.get("loss") == "nan" for frames in threads for _, _, values in frames)


def test_the_demo_needs_neither_mpi_nor_torch(tmp_path):
    done = hangscope("demo", "producer-gone", "--json", "--window=0.3", cwd=tmp_path)
    assert outcome(json.loads(done.stdout)) == ("hung", "producer-gone", "0")
