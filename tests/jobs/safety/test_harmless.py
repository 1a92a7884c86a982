"""Whatever happens to hangscope or to the rank, the job then finishes with the right result."""

import json
import os
import random
import re
import signal
import subprocess
import zipfile

import psutil
import pytest

from hangscope.collectors.target.perf_events import count_write
from support.jobs import local_job
from support.mpis import build
from support.safety import (
    REPEATS,
    TRANSFERS,
    kill_at_random,
    prefix_for,
    ranks_of,
    releasable_job,
    start_attach,
    transferring_job,
    transfers_of,
)
from support.tools import outcome, require_tools, require_write_counters, wait_until

patient = pytest.mark.timeout(120 + 10 * REPEATS)


@patient
def test_sigkill_at_random_moments():
    rng = random.Random(1)
    with releasable_job() as job:
        for _ in range(REPEATS):
            kill_at_random(job, rng)


@pytest.mark.parametrize("perf_events", [True, False])
@pytest.mark.parametrize("mode", TRANSFERS)
def test_no_large_transfer_is_cut_short(mode, perf_events):
    with transferring_job(mode) as job:
        verdict = job.attach(window="0.3", prefix=prefix_for(perf_events))["verdict"]
        short, calls = transfers_of(job)
    assert short == 0 and calls > 0
    assert verdict in ("progressing", "unknown")


@pytest.mark.parametrize("perf_events", [True, False])
def test_nothing_that_could_disturb_a_job_is_called(perf_events, tmp_path):
    require_tools("strace")
    calls = "ptrace,process_vm_writev,pwrite64,tgkill,openat"
    tracing = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", tmp_path / "calls"]
    with releasable_job("spin") as job:
        diagnosis = job.attach(window="0.3", prefix=[*tracing, *prefix_for(perf_events)])
    assert diagnosis["ranks"][1]["call"]["members"] == "0-1"
    traced = (tmp_path / "calls").read_text()
    assert '/mem", O_RDONLY' in traced
    assert not re.findall(r'ptrace\(|process_vm_writev\(|/mem", O_(?:RDWR|WRONLY)', traced)


@pytest.mark.parametrize("perf_events", [True, False])
@pytest.mark.parametrize("activity", ["sleep", "spin"])
def test_no_read_runs_past_the_end_of_a_stack(activity, perf_events):
    """A read of the untouched shared file above the stack would give that file its first blocks."""
    with local_job([build("stack_under_file.c", "gcc", "-g"), activity], ready=1) as job:
        diagnosis = job.attach(window="0.3", prefix=prefix_for(perf_events))
        assert os.stat(f"/proc/{job.pid}/fd/9").st_blocks == 0
    with zipfile.ZipFile(diagnosis["bundle"]) as bundle:
        assert "on_own_stack" in bundle.read("stacks.txt").decode()


@patient
def test_repeated_attaches_to_ranks_that_check_their_messages():
    with releasable_job("talk") as job:
        for _ in range(REPEATS):
            assert job.attach(window="0.2")["verdict"] == "progressing"


def test_write_counters_that_come_and_go():
    """Each is set on a word that the rank writes all the time."""
    require_write_counters()
    with releasable_job("spin") as job:
        pid, fired = ranks_of(job)[0].pid, 0
        slot = int(re.search(r"spins on (\w+)", job.output())[1], 16)
        while fired < 300:
            with open(count_write(pid, slot), "rb", 0) as counter:
                fired += any(counter.read(8))


@patient
def test_repeated_attaches_to_a_rank_that_dies_of_eintr():
    with releasable_job("epoll") as job:
        for _ in range(REPEATS):
            assert job.attach(window="0.1")["verdict"] != "hung"


def test_ctrl_c_saves_what_was_captured():
    with releasable_job("spin") as job:
        attach = _attach_until_the_window(job, "10")
        attach.send_signal(signal.SIGINT)
        diagnosis = json.loads(attach.communicate(timeout=30)[0])
        assert "interrupted" in diagnosis["gaps"][0]["what"]
        assert diagnosis["job"]["window"] == 0
        assert diagnosis["verdict"] == "unknown"
        assert diagnosis["ranks"][1]["call"]["name"] == "MPI_Allreduce"
        assert "stacks.txt" in zipfile.ZipFile(job.folder / diagnosis["bundle"]).namelist()


def _attach_until_the_window(job, window):
    attach = start_attach(job, f"--window={window}", "--verbose")
    assert any(b"stage sampled" in line for line in attach.stderr)
    return attach


def test_a_stopped_rank_stays_stopped():
    with releasable_job("spin") as job:
        rank = ranks_of(job)[0]
        rank.suspend()
        wait_until(lambda: rank.status() == psutil.STATUS_STOPPED, "the stop")
        diagnosis = job.attach()
        assert rank.status() == psutil.STATUS_STOPPED
        rank.resume()
    assert outcome(diagnosis) == ("stalled", "rank-stopped", "0")
    assert diagnosis["ranks"][0]["location"]["file"] == "releasable.c"


def test_a_rank_under_gdb():
    require_tools("gdb")
    with releasable_job("spin") as job:
        rank = ranks_of(job)[0]
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        with subprocess.Popen(["gdb", "-q", "-nx", "-p", str(rank.pid)], **pipes) as gdb:
            wait_until(lambda: rank.status() == psutil.STATUS_TRACING_STOP, "gdb's stop")
            diagnosis = job.attach()
            gdb.communicate(b"detach\nquit\n")
    assert outcome(diagnosis) == ("stalled", "rank-stopped", "0")
    assert "stopped by gdb" in diagnosis["findings"][0]["evidence"][0]


def test_a_rank_in_d_state():
    with releasable_job("vfork") as job:
        assert outcome(job.attach()) == ("stalled", "uninterruptible-wait", "0")


def test_a_rank_that_forks_and_whose_threads_exit():
    with releasable_job("fork") as job:
        for _ in range(3):
            assert job.attach(window="0.3")["verdict"] in ("stalled", "progressing")


def test_a_job_that_ends_during_the_capture():
    with releasable_job("spin") as job:
        attach = _attach_until_the_window(job, "4")
        (job.folder / "release").touch()
        assert outcome(json.loads(attach.communicate(timeout=30)[0])) == ("progressing", None, None)
