"""A job that can be released, to show that nothing harmed it."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import psutil

from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import HANGSCOPE, wait_until

# HANGSCOPE_REPEATS=200 gives the figures in docs/safety.md.
REPEATS = int(os.getenv("HANGSCOPE_REPEATS", "6"))


@contextlib.contextmanager
def releasable_job(mode="", signals=lambda: 0):
    """On leaving, the job must run to its right result, with no thread stopped or traced."""
    with mpi_job(OPENMPI4, "releasable.c", mode, ranks=2) as job:
        yield job
        wait_until(lambda: not any(map(is_held, ranks_of(job).values())), "the ranks to be let go")
        (job.folder / "release").touch()
        assert job.process.wait(60) == 0, job.output()
        assert job.output().count("sum 3") == 2
        assert f"sum 3 signals {signals()}" in job.output()


def ranks_of(job):
    own = psutil.Process(job.pid).children() if job.process.poll() is None else []
    return {int(process.environ()["OMPI_COMM_WORLD_RANK"]): process for process in own}


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_held(process):
    fields = status(process.pid)
    return fields["TracerPid"] != "0" or fields["State"][0] in "tT"


def start_attach(job, *options):
    command = [
        "env",
        "--default-signal=INT",
        HANGSCOPE,
        "attach",
        "--pid",
        str(job.pid),
        "--json",
        *options,
    ]
    return subprocess.Popen(command, cwd=job.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def kill_during_attach(job, rng: random.Random, while_holding):
    """Kills hangscope, its collector or its worker. Returns whether a rank was held just then."""
    rank = ranks_of(job)[1]
    attach = start_attach(job, "--window=0.3")
    ours, held = [psutil.Process(attach.pid)], False
    with contextlib.suppress(psutil.Error, OSError):
        wait_until(
            lambda: len(ours[0].children(recursive=True)) > 1 or attach.poll() is not None,
            "a worker",
        )
        ours += ours[0].children(recursive=True)
        end = time.monotonic() + (5 if while_holding else rng.uniform(0, 0.7))
        with open(f"/proc/{rank.pid}/stat", "rb", buffering=0) as stat:
            while time.monotonic() < end and not held and attach.poll() is None:
                held = while_holding and b") t " in os.pread(stat.fileno(), 100, 0)
        os.kill((ours[-1] if while_holding else rng.choice(ours)).pid, signal.SIGKILL)
    attach.communicate(timeout=60)
    wait_until(lambda: not any(map(_is_alive, ours)), "our processes to end")
    return held


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
