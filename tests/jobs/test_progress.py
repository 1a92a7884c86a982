"""`progressing` needs work that was seen. A loop that only waits is `stalled`."""

import shlex
import sys

import pytest

from support.endless_jobs import WAYS, EndlessJob, endless_job
from support.jobs import descendants, local_job, mpi_job
from support.mpis import MPICH4, OPENMPI4, build, published
from support.tools import PROGRAMS, finding, outcome, require_x86, wait_until

WORK = [
    "iterate",
    "recurse",
    "one_library_call",
    "converge",
    "in_a_thread",
    "between_naps",
    "in_a_child",
    "writing",
]


@pytest.mark.parametrize("endless", [endless_job(seed) for seed in range(len(WAYS))], ids=str)
def test_an_endless_wait_is_stalled_at_the_users_line(endless):
    with endless.start() as job:
        diagnosis = job.attach(window="0.5")
    assert diagnosis["verdict"] == "stalled"
    assert diagnosis["ranks"][0]["location"]["file"] == endless.program


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("way", ["count_spins", "count_attempts"])
def test_counting_the_rounds_of_a_spin_is_no_work(way, optimisation):
    require_x86()
    with EndlessJob("endless.c", way, optimisation=optimisation).start() as job:
        assert job.attach(window="0.3")["verdict"] == "stalled"


@pytest.mark.parametrize("way", WORK)
def test_work_is_progress(way):
    with local_job([sys.executable, published(PROGRAMS / "working.py"), way], ready=1) as job:
        assert outcome(job.attach(window="0.5")) == ("progressing", None, None)


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_a_loop_that_only_counts_and_adds_is_work(optimisation, tmp_path):
    source = tmp_path / "sum.c"
    source.write_text(
        '#include <stdio.h>\nint main(void) { double sum = 0; puts("ready"); fflush(stdout);\n'
        "for (long i = 1; sum < 1e9; i++) sum += 1.0 / i; return sum; }\n"
    )
    with local_job([build(source, "gcc", optimisation)], ready=1) as job:
        assert outcome(job.attach(window="0.5")) == ("progressing", None, None)


@pytest.mark.parametrize("program", ["endless.c", "endless.py"])
@pytest.mark.parametrize(
    ("way", "evidence"),
    [("file_to_come", "/result.dat does not exist"), ("file_to_go", "/build.lock is ")],
)
def test_a_polled_file_is_named(program, way, evidence):
    require_x86()
    with EndlessJob(program, way).start() as job:
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis) == ("stalled", "polling-file", "0")
    assert f"{job.folder}{evidence}" in finding(diagnosis, "polling-file")["evidence"][0]


def test_a_child_that_was_killed_is_a_row_and_a_cause():
    with EndlessJob("endless.py", "dead_worker").start() as job:
        wait_until(lambda: descendants(job.pid, lambda p: p.status() == "zombie"), "the death")
        diagnosis = job.attach(window="0.3")
    assert outcome(diagnosis) == ("stalled", "child-failed", "0")
    (row,) = (group for group in diagnosis["groups"] if group["who"])
    assert "signal 9" in row["waiting_for"]


def test_a_busy_thread_beside_a_wait_is_a_row():
    with EndlessJob("endless.c", "long_sleep", "computing").start() as job:
        rows = [group for group in job.attach(window="0.5")["groups"] if group["who"]]
    assert [(row["who"], row["doing"]) for row in rows] == [("a thread of rank 0", "computing")]


def test_a_wrappers_loop_hides_no_dead_rank():
    script = shlex.join([*MPICH4.command("faults.c"), "rank_missing"])
    script += "; while :; do sleep 0.2; done"
    with local_job([MPICH4.mpiexec, "-n", 3, "sh", "-c", script], ready=3) as job:
        wait_until(lambda: job.named("sleep"), "the death")
        assert outcome(job.attach())[1:] == ("rank-missing", "2")


def test_the_request_of_a_poll_loop_that_sleeps_is_read():
    require_x86()
    with mpi_job(OPENMPI4, "faults.c", "sleepy_poll_loop", flags=("-O2",)) as job:
        call = job.attach(window="0.5")["ranks"][1]["call"]
    (request,) = call["requests"]
    assert None not in (request["peer"], request["tag"])
