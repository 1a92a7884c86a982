"""Real PyTorch and Python jobs on this machine."""

import contextlib
import importlib.util
import os
import socket
import sys

import psutil

from support.jobs import local_job
from support.mpis import build, published
from support.tools import PROGRAMS, require, wait_until

SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
# The interpreter of the jobs, which may have another Python and another PyTorch than the tests.
PYTHON = os.getenv("HANGSCOPE_JOB_PYTHON", sys.executable)
STILL_POLLS = 5


def training_script():
    require(sys.executable != PYTHON or importlib.util.find_spec("torch"), "PyTorch")
    return published(PROGRAMS / "training.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def training_job(*arguments, start="fork", ranks=3, environment=None):
    """`start` is `torchrun`, or a start method. Forking imports PyTorch only once."""
    settings = SETTINGS | {"MASTER_PORT": str(free_port())} | (environment or {})
    launcher = []
    if start == "torchrun":
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={settings['MASTER_PORT']}"]
    else:
        settings |= {"START": start, "RANKS": str(ranks)}
    return local_job([PYTHON, *launcher, training_script(), *arguments], settings, ready=ranks)


def python_job(*arguments, python=PYTHON):
    return local_job([python, published(PROGRAMS / "python_waits.py"), *arguments], ready=1)


def await_stillness(job, running=0):
    """Until no more than `running` threads of the job run, several times in a row."""
    still = 0

    def has_settled():
        nonlocal still
        count = sum(map(_running_threads, [psutil.Process(job.pid), *job.family()]))
        still = still + 1 if count <= running else 0
        return still >= STILL_POLLS

    wait_until(has_settled, job.output)


def _running_threads(process):
    with contextlib.suppress(psutil.Error):
        states = [psutil.Process(thread.id).status() for thread in process.threads()]
        return sum(state in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for state in states)
    return 0


def gpu_stand_in(folder):
    """Puts the stand-in into a folder under the names of NVIDIA's libraries. Returns CUDA's."""
    library = build("gpu_stand_in.c", "gcc", "-shared", "-fPIC").read_bytes()
    for name in ("libnvidia-ml.so.1", "libcudart.so.13"):
        (folder / name).write_bytes(library)
    return folder / "libcudart.so.13"
