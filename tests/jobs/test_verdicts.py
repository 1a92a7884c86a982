"""The rules of evidence, on real jobs: no healthy one is hung, and no sentence is a guess."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from support.healthy_jobs import HealthyJob
from support.jobs import local_job, mpi_job
from support.mpis import INTEL_NEW, MPICH4, MPICH5, OPENMPI4, OPENMPI5, without_syscall
from support.tools import (
    HANGSCOPE,
    causes,
    diagnosis_of,
    hangscope,
    outcome,
    require_x86,
    run,
    wait_until,
)

FOR_LONG = 600
# benchmarks/healthy_jobs.py has all the ways, on all the libraries.
WITH_A_WAY_OUT = [
    (HealthyJob(OPENMPI4, "looks_hung.c", "timer_thread"), "a timer may be armed"),
    (HealthyJob(MPICH5, "looks_hung.c", "lock_with_alarm"), "SIGALRM is caught"),
    (HealthyJob(OPENMPI5, "looks_hung.c", "lock_until_child_signals"), "a live child"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "socket_with_timeout"), "may have a timeout"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "lock_freed_by_child"), "shares its holder's"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "reply_from_child"), "shares its holder's"),
    (HealthyJob(MPICH4, "looks_hung.c", "timed_thread"), "another thread could act"),
    (HealthyJob(OPENMPI4, "looks_hung.py", "timer_sends"), "another thread could act"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "computing_operator"), "computing inside MPI_Reduce"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "sleeping_operator"), "not caught waiting"),
    (HealthyJob(OPENMPI4, "looks_hung.c", "sleeping_child"), "waiting for its child"),
]


@pytest.fixture(autouse=True)
def _x86():
    require_x86()


@pytest.mark.parametrize(("healthy", "reason"), WITH_A_WAY_OUT, ids=lambda v: getattr(v, "way", ""))
def test_a_wait_with_a_way_out_is_only_stalled(healthy, reason):
    with healthy.start(FOR_LONG) as job:
        diagnosis = job.attach(window="0.5")
    first = diagnosis["findings"][0]
    assert diagnosis["verdict"] == "stalled" and first["confidence"] != "high"
    assert reason in " ".join([first["title"], *first["evidence"]])
    assert "child-stuck" not in causes(diagnosis)


@pytest.mark.parametrize("mpi", [OPENMPI4, MPICH5], ids=lambda mpi: mpi.name)
def test_a_long_copy_inside_a_call_is_no_wait(mpi):
    with HealthyJob(mpi, "looks_hung.c", "long_copies").start(FOR_LONG) as job:
        assert job.attach(window="0.2")["verdict"] in ("progressing", "stalled")


@pytest.mark.parametrize("mpi", [OPENMPI4, INTEL_NEW], ids=lambda mpi: mpi.name)
def test_polling_between_chunks_of_work_is_progress(mpi):
    with HealthyJob(mpi, "looks_hung.c", "all_poll_between_chunks").start(FOR_LONG) as job:
        assert outcome(job.attach()) == ("progressing", None, None)


def test_a_rank_whose_file_grows_is_writing():
    with HealthyJob(OPENMPI4, "looks_hung.c", "writing").start(FOR_LONG) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("progressing", None, None)
    assert diagnosis["summary"].startswith("Rank 0 is writing field.txt at ")


@pytest.mark.parametrize(
    ("case", "expected", "victims"),
    [
        ("progress", ("stalled", "recv-cycle", "0-1"), "2"),
        ("listener", ("hung", "collective-mismatch", "2"), "0-1"),
    ],
)
def test_helper_threads_hide_no_deadlock(case, expected, victims):
    with mpi_job(OPENMPI4, "threaded.c", case) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == expected
    assert diagnosis["findings"][0]["victims"] == victims


def test_a_wrappers_next_command_is_no_rank():
    script = shlex.join([*MPICH4.command("faults.c"), "rank_missing"]) + "; sleep 600; true"
    with local_job([MPICH4.mpiexec, "-n", 3, "sh", "-c", script], ready=3) as job:
        wait_until(lambda: job.named("sleep"), "the death")
        assert outcome(job.attach()) == ("hung", "rank-missing", "2")


def test_a_stopped_script_above_the_launcher():
    launch = shlex.join([str(MPICH4.mpiexec), "-n", "2", *MPICH4.command("faults.c"), "allreduce"])
    with local_job(["sh", "-c", f"{launch}; true"], ready=2) as job:
        job.process.send_signal(signal.SIGSTOP)
        diagnosis = job.attach(window="0.5")
    assert outcome(diagnosis) == ("stalled", "rank-stopped", "")
    assert f"sh (pid {job.pid}" in diagnosis["summary"]


def test_a_job_that_dies_during_the_capture_is_not_at_work():
    with mpi_job(OPENMPI4, "faults.c", "recv_cycle") as job:
        command = [HANGSCOPE, "attach", "-v", "--pid", str(job.pid), "--json", "--window=5"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=job.folder, **pipes) as attach:
            assert any("stage sampled" in line for line in attach.stderr)
            job.family()[0].kill()
            diagnosis = json.loads(attach.communicate(timeout=60)[0])
    assert diagnosis["verdict"] in ("failed", "unknown")
    assert "ended during the capture" in diagnosis["summary"]


def test_a_process_with_no_rank_is_diagnosed():
    program = "import ctypes; m = ctypes.create_string_buffer(64); print('ready', flush=True)\n"
    program += "for _ in 'ab': ctypes.CDLL(None).pthread_mutex_lock(m)"
    script = '"$0" -c "$1" & sleep 600; wait'
    with local_job(["sh", "-c", script, sys.executable, program], ready=1) as job:
        diagnosis = job.attach(window="0.5")
    assert outcome(diagnosis) == ("hung", "mutex-deadlock", "")
    assert diagnosis["ranks"] == [] and "holds itself" in diagnosis["summary"]


def test_a_denial_of_watchpoints_is_told():
    denied = without_syscall("perf_event_open")
    with mpi_job(OPENMPI4, "faults.c", "recv_cycle") as job:
        attach = [*denied, HANGSCOPE, "attach", "--pid", job.pid, "--json", "--window=0.5"]
        (gap,) = diagnosis_of(run(attach, cwd=job.folder))["gaps"]
    assert "perf_event_open is denied" in gap["what"]
    doctor = run([*denied, HANGSCOPE, "doctor", "--json"], env=os.environ | {"PATH": "/nowhere"})
    assert "perf_event_open is denied" in diagnosis_of(doctor)["checks"][-1]["what"]


def test_the_verbose_log_has_what_the_collector_tried():
    with mpi_job(OPENMPI4, "faults.c", "recv_cycle") as job:
        done = hangscope("attach", "-v", "--json", "--window=0", "--pid", job.pid, cwd=job.folder)
    assert len(diagnosis_of(done)["ranks"]) == 3
    assert "of which 3 are ranks" in done.stderr and "learned how" in done.stderr
