"""Awkward ranks and sick nodes cost detail, never the report."""

import json
import os
import shutil
import subprocess

import psutil
import pytest

from support.jobs import local_job
from support.lab import launch
from support.mpis import OPENMPI4
from support.safety import ranks_of, releasable_job, start_attach
from support.tools import HANGSCOPE, outcome, wait_until

STRAGGLER = ("stalled", "straggler", "0")


@pytest.mark.parametrize("mode", ["threads", "fds", "deep", "corrupt"])
def test_awkward_rank(mode):
    with releasable_job(mode) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    assert diagnosis["ranks"][0]["location"]["function"] == "await_release"
    assert ("only the first" in str(diagnosis["gaps"])) == (mode == "fds")


def test_deleted_executable(tmp_path):
    program = shutil.copy(OPENMPI4.command("releasable.c")[0], tmp_path)
    with local_job([OPENMPI4.mpiexec, "-n", 2, program], OPENMPI4.environment, ready=2) as job:
        os.unlink(program)
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    assert diagnosis["ranks"][0]["location"]["file"] == "releasable.c"


@pytest.mark.parametrize(("padding", "file"), [(0, "releasable.c"), (200_000_000, None)])
def test_compressed_debug_info_is_read_only_within_a_budget(tmp_path, padding, file):
    program, zeros = tmp_path / "padded", tmp_path / "zeros"
    with zeros.open("wb") as sparse:
        sparse.truncate(padding)
    built = OPENMPI4.command("releasable.c")[0]
    subprocess.check_call(["objcopy", f"--add-section=.debug_macro={zeros}", built, program])
    subprocess.check_call(["objcopy", "--compress-debug-sections=zlib", program])
    with local_job([OPENMPI4.mpiexec, "-n", 2, program], OPENMPI4.environment, ready=2) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == STRAGGLER
    location = diagnosis["ranks"][0]["location"]
    assert (location["function"], location["file"]) == ("await_release", file)
    assert ("debug info is too large" in str(diagnosis["gaps"])) == bool(padding)


def test_a_crash_of_the_reader_costs_one_process():
    with releasable_job() as job:
        attach = start_attach(job, "--window=2")

        def worker_with_memory_open():
            for child in psutil.Process(attach.pid).children(recursive=True)[1:]:
                if any(file.path.endswith("/mem") for file in child.open_files()):
                    return child

        wait_until(worker_with_memory_open, "the worker").send_signal(11)
        diagnosis = json.loads(attach.communicate(timeout=60)[0])
        assert set(ranks_of(job)) == {0, 1}
    assert "crashed" in str(diagnosis["gaps"])
    assert any(rank["location"] for rank in diagnosis["ranks"])


@pytest.fixture(scope="module")
def job(lab):
    """Ranks 1 and 2 deadlock, so the answer does not need node1."""
    with lab.job(launch(OPENMPI4, "faults.c", "recv_cycle"), "-N3", ready=3) as job_id:
        yield job_id


def our_processes(lab):
    """For each node, the pids whose command names the collector."""
    nodes = ("node1", "node2", "node3")
    return [lab.root(node, "pgrep", "-f", "hangscope.collectors").stdout.split() for node in nodes]


def assert_answers_without_node1(lab, job, *phrases):
    diagnosis = lab.attach(job, "--transport=ssh", "--deadline=15")
    assert outcome(diagnosis) == ("hung", "recv-cycle", "1-2")
    gap = diagnosis["gaps"][0]
    assert gap["hosts"] == "node1" and all(phrase in gap["what"] for phrase in phrases)


def test_a_node_drops_packets(lab, job):
    with lab.firewall("node1", "tcp dport 22"):
        assert_answers_without_node1(lab, job, "no answer")


def test_a_node_accepts_and_never_replies(lab, job):
    sshd = lab.root("node1", "cat", "/run/sshd.pid").stdout.strip()
    lab.root("node1", "kill", "-STOP", sshd)
    try:
        assert_answers_without_node1(lab, job, "no answer")
    finally:
        lab.root("node1", "kill", "-CONT", sshd)


def test_banners_garbage_and_a_full_disk(lab, job):
    junk = "head -c 300000 /dev/urandom; echo '@hangscope node9 junk.'; printf 'Welcome'\n"
    lab.write(".bashrc", junk)
    lab.root("node2", "sh", "-c", "mkdir /run/full; mount -t tmpfs -o size=4k full /run/full")
    lab.root("node2", "sh", "-c", "head -c 4096 /dev/zero >/run/full/f; mount -B /run/full /tmp")
    try:
        diagnosis = lab.attach(job, "--transport=ssh")
    finally:
        (lab.home / ".bashrc").unlink()
        lab.root("node2", "umount", "/tmp")
    assert outcome(diagnosis) == ("hung", "recv-cycle", "1-2")
    assert diagnosis["gaps"] == []
    assert any("/tmp is full" in finding["title"] for finding in diagnosis["findings"])


def test_a_dropped_connection_leaves_nothing_behind(lab, job):
    def files():
        listing = ("find", "/tmp", "/dev/shm", "/home", "-type", "f", "-not", "-name", "*.zip")
        return [lab.root(node, *listing).stdout for node in ("node1", "node2", "node3")]

    before = files()
    command = lab.command(HANGSCOPE, "attach", job, "--window=600", "--transport=ssh")
    with subprocess.Popen(command, env=lab.environment) as attach:
        wait_until(
            lambda: all(len(pids) > 2 for pids in our_processes(lab)),
            "shells, collectors and workers",
        )
        for process in psutil.Process(attach.pid).children(recursive=True):
            process.kill()
    wait_until(lambda: not any(our_processes(lab)), "the collectors to end")
    assert files() == before
    assert outcome(lab.attach(job)) == ("hung", "recv-cycle", "1-2")
