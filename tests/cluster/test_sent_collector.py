"""Nodes that cannot run the install are sent the collector, and give the same answer."""

import contextlib
import re
import subprocess
import sys

import psutil
import pytest

from support.jobs import descendants, kill_all
from support.lab import launch
from support.mpis import OPENMPI4
from support.nodes import install_hidden, replaced
from support.tools import HANGSCOPE, diagnosis_of, outcome, wait_until

NODES = ("node1", "node2", "node3")
HUNG = ("hung", "recv-cycle", "1-2")


@pytest.fixture(scope="module")
def job(lab):
    with lab.job(launch(OPENMPI4, "faults.c", "recv_cycle"), "-N3", ready=3) as job_id:
        yield job_id


@contextlib.contextmanager
def bare(lab, *nodes):
    with contextlib.ExitStack() as stack:
        for node in nodes:
            stack.enter_context(install_hidden(lab, node))
        yield


def traces(lab):
    """The files in each node's temporary folders, and any of our processes."""
    script = "find /tmp /var/tmp /dev/shm -name '*hangscope*' ! -name '*.zip'"
    script += "; pgrep -f 'hangscope[.]collectors'"
    return [line for node in NODES for line in lab.root(node, "sh", "-c", script).stdout.split()]


def attach_verbosely(lab, job, *options):
    done = lab.hangscope("attach", job, "--json", "--window=1", "--deadline=150", "-v", *options)
    return diagnosis_of(done), done.stderr


def test_slurm_carries_it_and_the_answer_is_the_same(lab, job):
    expected = lab.attach(job)
    with bare(lab, *NODES):
        diagnosis, log = attach_verbosely(lab, job)
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert "broadcast the collector" in log
    for key in ("findings", "groups", "source"):
        assert diagnosis[key] == expected[key]
    wait_until(lambda: not traces(lab), lambda: traces(lab))


def test_it_is_streamed_where_sbcast_fails(lab, job):
    with bare(lab, *NODES), replaced(lab, "login", "sbcast", "echo refused >&2; exit 1"):
        diagnosis, log = attach_verbosely(lab, job, "--transport=srun")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert "could not broadcast the collector: OSError: refused" in log
    wait_until(lambda: not traces(lab), lambda: traces(lab))


@pytest.mark.parametrize("transport", ["system-ssh", "paramiko"])
def test_ssh_carries_it_to_a_node_whose_install_hangs(lab, job, transport):
    with install_hidden(lab, "node2", hanging=True):
        diagnosis = lab.attach(job, f"--transport={transport}", "--deadline=90")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])


def test_an_install_that_another_user_has_put_there_is_not_run(lab, job):
    python = f"{sys.prefix}/bin/python"
    script = f"printf '#!/bin/sh\\ntouch /tmp/ran\\n' | tee {python} {python}3; chmod 755 {python}*"
    with bare(lab, "node2"):
        lab.root("node2", "sh", "-c", f"{script}; chown -R nobody {sys.prefix}/bin")
        diagnosis, log = attach_verbosely(lab, job, "--transport=ssh")
    assert (outcome(diagnosis), diagnosis["gaps"]) == (HUNG, [])
    assert re.search("node2: .* belongs to another user", log)
    assert lab.root("node2", "test", "-e", "/tmp/ran").returncode


def is_second_srun(process):
    return process.name() == psutil.Process(process.ppid()).name() == "srun"


@pytest.mark.parametrize("transport", ["ssh", "srun"])
@pytest.mark.parametrize("moment", ["arrival.unpack", "arrival.run"])
def test_nothing_is_left_when_all_our_processes_are_killed(lab, job, transport, moment):
    options = ("--window=600", "--deadline=200", f"--transport={transport}")
    command = lab.command(HANGSCOPE, "attach", job, *options)
    with bare(lab, *NODES), subprocess.Popen(command, env=lab.environment) as attach:
        seen = f"until pgrep -f '[{moment[0]}]{moment[1:]}|[a]rrival.run'; do sleep 0.01; done"
        lab.root("node2", "timeout", "90", "sh", "-c", seen).check_returncode()
        # A second srun tells Slurm that the first has died. Without it, only time ends a step.
        kill_all(descendants(attach.pid, lambda process: not is_second_srun(process)))
    wait_until(lambda: not traces(lab), lambda: traces(lab))
    assert lab.user("squeue", "-hj", job, "-o%T").stdout == "RUNNING\n"
