"""Starts jobs by forking, so that PyTorch is imported once for all of them.

Each line of input is a job in JSON, with `command`, `ranks`, `folder` and `environment`. The pid of
the job's first process goes into the file `pid` in its folder, and its output into `job.log`.
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import torch.distributed.fsdp
import torch.distributed.pipelining
import torch.multiprocessing


def run_rank(rank, job):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job["ranks"]))
    sys.argv = job["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def run_job(job):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(job["folder"])
    os.environ.update(job["environment"])
    log = os.open("job.log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    Path("pid").write_text(str(os.getpid()))
    torch.multiprocessing.start_processes(run_rank, (job,), job["ranks"], start_method="fork")


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("ready", flush=True)
for line in sys.stdin:
    if not os.fork():
        run_job(json.loads(line))
        break
