"""Whatever happens to hangscope or to the rank, the job then finishes with the right result."""

import json
import random
import re
import signal
import subprocess
import sys
import threading
import zipfile

import psutil
import pytest

from hangscope.collectors.progress.return_watchpoints import count_write
from hangscope.collectors.target.pause import pause
from support.safety import (
    REPEATS,
    kill_at_random,
    kill_while_holding,
    ranks_of,
    releasable_job,
    start_attach,
    status,
)
from support.tools import outcome, require_tools, require_write_counters, wait_until

patient = pytest.mark.timeout(120 + 10 * REPEATS)


@patient
def test_sigkill_at_random_moments():
    rng = random.Random(1)
    with releasable_job() as job:
        for _ in range(REPEATS):
            kill_at_random(job, rng)


@patient
def test_sigkill_while_a_rank_is_held():
    with releasable_job() as job:
        for count in range(REPEATS):
            kill_while_holding(job, victim=count % 3)


def test_sigkill_of_a_tracer_that_holds_a_rank_and_its_signal():
    """The tracer is frozen in the middle of its stop, so the moment cannot be missed."""
    hold = "import os, sys; from hangscope.collectors.target.pause import pause; "
    hold += "pause(int(sys.argv[1]), lambda *_: (print(flush=True), os.read(0, 1)))"
    with releasable_job("spin", signals=lambda: 1) as job:
        rank = ranks_of(job)[0]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-Pc", hold, str(rank.pid)], **pipes) as tracer:
            tracer.stdout.readline()
            assert status(rank.pid)["State"].startswith("t")
            rank.send_signal(signal.SIGRTMIN)
            tracer.kill()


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


def test_stops_that_race_with_epoll_wait():
    """As the collector does, but thousands of times: only a running thread is stopped."""
    with releasable_job("epoll") as job:
        pid, stops = ranks_of(job)[0].pid, 0
        while stops < 3000:
            if status(pid)["State"].startswith("R"):
                stops += bool(pause(pid, lambda *_: b""))


def test_signals_during_stops_are_delivered():
    sent = 300
    with releasable_job("spin", signals=lambda: sent) as job:
        rank = ranks_of(job)[0]

        def send():
            for _ in range(sent):
                rank.send_signal(signal.SIGRTMIN)
                status(rank.pid)

        sender = threading.Thread(target=send)
        sender.start()
        while sender.is_alive():
            pause(rank.pid, lambda *_: b"")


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
    """The second stop of a rank that computes comes only once the first sample has been sent."""

    def stops():
        return int(status(ranks_of(job)[0].pid)["voluntary_ctxt_switches"])

    before = stops()
    attach = start_attach(job, f"--window={window}")
    wait_until(lambda: stops() >= before + 2, "a second sample")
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
