"""Sick nodes cost detail, never the report."""

import subprocess

import pytest

from support.jobs import descendants, kill_all
from support.lab import launch
from support.mpis import OPENMPI4
from support.tools import HANGSCOPE, outcome, wait_until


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


def test_a_damaged_report_is_not_put_down_to_the_deadline(lab, job):
    # The first two reports of a collector tell that it has started, and what it has listed.
    damage = r"'/^@hangscope node1 .*\.$/{x;s/^/./;/.../{x;s/....\.$/AAAA./;b};x}'"
    lab.write(".bashrc", f"exec > >(sed -u {damage})\n")
    try:
        assert_answers_without_node1(lab, job, "damaged on the way")
    finally:
        (lab.home / ".bashrc").unlink()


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
        kill_all(descendants(attach.pid))
    wait_until(lambda: not any(our_processes(lab)), "the collectors to end")
    assert files() == before
    assert outcome(lab.attach(job)) == ("hung", "recv-cycle", "1-2")
