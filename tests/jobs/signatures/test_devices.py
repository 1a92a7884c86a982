"""Waits for a GPU, against stand-ins for CUDA, NVML and NCCL's RAS service."""

import sys

import pytest

from support.jobs import local_job
from support.tools import finding, outcome, require_x86
from support.training import await_stillness, free_port, gpu_stand_in, training_job

# It serves a report in the form of NCCL 2.27's, and then waits for its GPU.
LONE_RANK = r"""
import ctypes, os, socket, sys, threading, time

def serve(server):
    while True:
        with server.accept()[0] as client, client.makefile() as commands:
            assert commands.readline().startswith("TIMEOUT ")
            client.sendall(b"OK\n")
            if commands.readline() != "STATUS\n":
                continue
            time.sleep(float(os.environ["RAS_DELAY"]))
            client.sendall(b"Errors\n======\n\nINCOMPLETE\n"
                           b"  Missing communicator data from 1 job process\n"
                           b"  Process %d on node 127.0.0.1 managing GPU 1\n" % os.getpid())

port = int(os.environ["NCCL_RAS_ADDR"].partition(":")[2])
server = socket.create_server(("127.0.0.1", port), reuse_port=True)
threading.Thread(target=serve, args=[server]).start()
cuda = ctypes.CDLL(sys.argv[1])
print("ready", flush=True)
while True:
    cuda.cudaStreamSynchronize(int(sys.argv[2]))
"""


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    require_x86()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("GPU_PID", "1")
    return gpu_stand_in(tmp_path)


def lone_rank(cuda, milliseconds, port=None, delay=0):
    script = cuda.with_name("lone_rank.py")
    script.write_text(LONE_RANK)
    settings = {"RANK": "0", "WORLD_SIZE": "1", "NCCL_RAS_ADDR": f"localhost:{port or free_port()}"}
    settings["RAS_DELAY"] = str(delay)
    return local_job([sys.executable, script, cuda, milliseconds], settings, ready=1)


def test_a_rank_that_spins_for_its_gpu_holds_up_the_others(cuda):
    with training_job("device", environment={"STAND_IN": str(cuda)}) as job:
        await_stillness(job, running=1)
        diagnosis = job.attach()
    assert outcome(diagnosis) == ("stalled", "device-stuck", "1")
    assert diagnosis["findings"][0]["victims"] == "0,2"
    assert diagnosis["ranks"][1]["call"]["name"] == "cudaStreamSynchronize"


def test_what_nvml_and_ras_say_is_evidence(cuda, monkeypatch):
    with lone_rank(cuda, -1) as job:
        monkeypatch.setenv("GPU_PID", str(job.pid))
        healthy = job.attach(window="0.5")
        monkeypatch.setenv("GPU_STATE", "lost")
        lost = job.attach(window="0.5")
        monkeypatch.setenv("GPU_STATE", "hanging")
        silent = job.attach(window="0.5")
    assert [outcome(d) for d in (healthy, lost, silent)] == [("stalled", "device-stuck", "0")] * 3
    evidence = "\n".join(finding(healthy, "device-stuck")["evidence"])
    assert "is 100% busy, and reports no fault" in evidence
    assert f"RAS report: Process {job.pid} on node 127.0.0.1" in evidence
    assert "fallen off the bus" in "\n".join(finding(lost, "device-stuck")["evidence"])
    assert "NVML: it gave no answer" in silent["gaps"][0]["what"]


def test_a_late_report_is_whole_and_of_this_job(cuda):
    port = free_port()
    with lone_rank(cuda, 20, port), lone_rank(cuda, -1, port, delay=6) as job:
        evidence = "\n".join(finding(job.attach(window="0.5"), "device-stuck")["evidence"])
    assert f"RAS report: Process {job.pid} on node 127.0.0.1" in evidence


def test_a_loop_of_short_waits_is_progress(cuda):
    with lone_rank(cuda, 20) as job:
        assert outcome(job.attach()) == ("progressing", None, None)
