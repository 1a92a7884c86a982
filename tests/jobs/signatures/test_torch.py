"""Real gloo jobs on the CPU build of PyTorch."""

import importlib.util
import socket
import sys

import pytest

from support.jobs import local_job
from support.mpis import published
from support.tools import PROGRAMS, finding, marked_line, outcome, require

CASES = {
    "mismatch": ("hung", "collective-mismatch", "1"),
    "uneven_batches": ("hung", "collective-mismatch", "0"),
    "data_loader": ("stalled", "child-stuck", "1"),
}
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def script():
    require(importlib.util.find_spec("torch"), "PyTorch")
    return published(PROGRAMS / "distributed.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(script, *arguments):
    address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", *address]
    return local_job([*command, script, *arguments], SETTINGS, ready=3)


@pytest.mark.parametrize("case", CASES)
def test_under_torchrun(script, case):
    with torchrun(script, case) as job:
        diagnosis = job.attach()
    assert outcome(diagnosis) == CASES[case]
    first = diagnosis["findings"][0]
    if case == "mismatch":
        assert diagnosis["ranks"][0]["location"]["line"] == marked_line(script.name, "all_reduce")
    if case == "uneven_batches":
        assert "model.join()" in first["advice"][0]
    if case == "data_loader":
        assert f"distributed.py:{marked_line(script.name, 'worker')}" in " ".join(first["evidence"])


@pytest.mark.parametrize("case", ["uneven_batches", "data_loader"])
def test_near_miss(script, case):
    with torchrun(script, case, "fixed") as job:
        assert outcome(job.attach()) == ("progressing", None, None)


def test_incomplete_rendezvous_under_srun(lab, script):
    settings = {"MASTER_ADDR": "node1", "MASTER_PORT": "29500", "WORLD_SIZE": "3"}
    line = f"srun {sys.executable} {script} rendezvous"
    with lab.job(line, "--nodes=2", environment=settings, ready=2) as job:
        diagnosis = lab.attach(job)
    assert outcome(diagnosis) == ("stalled", "rendezvous-incomplete", "2")
    assert "2 of 3" in finding(diagnosis, "rendezvous-incomplete")["evidence"][0]
