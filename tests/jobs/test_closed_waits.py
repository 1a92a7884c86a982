"""`hung` needs all who could end a wait to be known, and stuck."""

import socket
import sys

import psutil
import pytest

from support.healthy_jobs import RECOVERIES, HealthyJob
from support.jobs import local_job, mpi_job
from support.mpis import MPICH5, OPENMPI4, build, published
from support.tools import PROGRAMS, outcome, require_x86, wait_until

FOR_LONG = 600
DEADLOCKS = {
    "join_before_drain": "pipe-full",
    "missing_sentinel": "child-stuck",
    "both_receive": "child-stuck",
    "barrier_one_short": "child-stuck",
    "lock_order": "mutex-deadlock",
    "task_lock_order": "mutex-deadlock",
}


@pytest.fixture(autouse=True)
def _x86():
    require_x86()


def await_sleep(job):
    """Waits until no process of the job has run between two looks."""
    looks = []

    def is_still():
        try:
            processes = [job.root(), *job.family()]
            looks.append([(p.pid, p.status(), sum(p.num_ctx_switches())) for p in processes])
        except psutil.NoSuchProcess:
            return False
        return looks[-3:] == [looks[-1]] * 3 and all(look[1] != "running" for look in looks[-1])

    wait_until(is_still, "the job to come to rest")


@pytest.mark.parametrize("way", DEADLOCKS)
def test_a_deadlock_of_processes_or_tasks_is_hung(way):
    with local_job([sys.executable, published(PROGRAMS / "closed_waits.py"), way], ready=1) as job:
        await_sleep(job)
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis)[:2] == ("hung", DEADLOCKS[way])
    rows = [group for group in diagnosis["groups"] if group["who"]]
    assert rows
    assert all(row["where"].startswith("closed_waits.py:") for row in rows)


@pytest.mark.parametrize(
    ("way", "signature", "wait"),
    [
        ("upgrade", "mutex-deadlock", "pthread_rwlock_wrlock"),
        ("lost_wakeup", "producer-gone", "pthread_cond_wait"),
        ("all_wait", "mutex-deadlock", "pthread_cond_wait"),
    ],
)
def test_a_private_wait_that_no_thread_can_end_is_hung(way, signature, wait):
    with local_job([build("closed_waits.c", "gcc", "-g"), way], ready=1) as job:
        await_sleep(job)
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis) == ("hung", signature, "0")
    assert diagnosis["groups"][0]["doing"] == wait


BOTH_RECEIVE_OVER_TCP = """
import os, sys
near, far = map(int, sys.argv[1:])
if os.fork():
    near, far = far, near
os.close(far)
print("ready", flush=True)
os.read(near, 1)
"""


def test_a_connection_is_open_while_an_outsider_has_its_far_end():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ends = socket.create_connection(server.getsockname()), server.accept()[0]
    fds = [end.fileno() for end in ends]
    command = [sys.executable, "-c", BOTH_RECEIVE_OVER_TCP, *fds]
    with ends[0], ends[1], local_job(command, ready=2, pass_fds=fds) as job:
        await_sleep(job)
        assert job.attach(window="0.3")["verdict"] == "stalled"
        for end in ends:
            end.close()
        assert job.attach(window="0.3")["verdict"] == "hung"


@pytest.mark.parametrize("program", ["heartbeat.c", "heartbeat.py"])
def test_a_thread_that_only_prints_is_no_way_out(program):
    with mpi_job(OPENMPI4, program, ranks=2) as job:
        assert outcome(job.attach(window="0.5")) == ("hung", "recv-cycle", "0-1")


@pytest.mark.parametrize("way", RECOVERIES)
def test_a_program_that_will_recover_is_stalled(way):
    with HealthyJob(OPENMPI4, "recovers.py", way).start(FOR_LONG) as job:
        assert job.attach(window="0.3")["verdict"] in ("stalled", "progressing")


@pytest.mark.parametrize(
    ("mpi", "way"),
    [
        (OPENMPI4, "named_semaphore"),
        (OPENMPI4, "record_locked_outside"),
        (OPENMPI4, "unread_request"),
        (MPICH5, "operator_ends_in_sleep"),
    ],
)
def test_ranks_that_wait_for_something_unseen_are_stalled(mpi, way):
    with HealthyJob(mpi, "looks_hung.c", way).start(FOR_LONG) as job:
        assert job.attach(window="0.5")["verdict"] == "stalled"


@pytest.mark.parametrize("mpi", [OPENMPI4, MPICH5], ids=lambda mpi: mpi.name)
@pytest.mark.parametrize(
    ("activity", "expected"),
    [("compute", ("progressing", None, None)), ("deadlock", ("hung", "recv-cycle", "1-2"))],
)
def test_spawned_ranks_are_numbered_on_from_their_parent(mpi, activity, expected):
    loopback = {"OMPI_MCA_btl_tcp_if_include": "lo"}
    with mpi_job(mpi, "spawning.c", activity, ranks=1, ready=3, environment=loopback) as job:
        diagnosis = job.attach(window="0.5")
    assert [rank["rank"] for rank in diagnosis["ranks"]] == [0, 1, 2]
    assert outcome(diagnosis) == expected
