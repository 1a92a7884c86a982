"""A job that can be released, to show that nothing harmed it."""

import contextlib
import os
import random
import re
import subprocess
import time
from pathlib import Path

import psutil

from hangscope.guard.ending import is_alive
from support.jobs import local_job, mpi_job
from support.mpis import OPENMPI4, build, without_syscall
from support.tools import HANGSCOPE, wait_until

TRANSFERS = ("pipe", "unix", "tcp", "waitall", "sendfile", "getrandom", "urandom", "zero")
# HANGSCOPE_REPEATS=200 gives the figures in docs/safety.md.
REPEATS = int(os.getenv("HANGSCOPE_REPEATS", "3"))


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


def transferring_job(mode, prefix=()):
    """It makes large blocking calls until it is released, and fails if one comes back short."""
    return local_job([*prefix, build("large_transfers.c", "gcc", "-g", "-O1"), mode], ready=1)


def transfers_of(job):
    """Releases the job, and returns how many of its calls were short, and how many it made."""
    (job.folder / "release").touch()
    job.process.wait(60)
    return tuple(map(int, re.search(r"(\d+) of (\d+) calls were short", job.output()).groups()))


def prefix_for(perf_events):
    return [] if perf_events else without_syscall("perf_event_open")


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


def kill_at_random(job, rng: random.Random):
    """Kills hangscope or any process under it."""
    with _attaching(job, "0.3") as ours:
        time.sleep(rng.uniform(0, 0.7))
        with contextlib.suppress(psutil.NoSuchProcess):
            rng.choice(ours).kill()


@contextlib.contextmanager
def _attaching(job, window):
    """Yields our processes, the worker last. On leaving, all of them must end."""
    attach = start_attach(job, f"--window={window}")
    root = psutil.Process(attach.pid)

    def with_worker():
        with contextlib.suppress(psutil.Error):
            ours = root.children(recursive=True)
            pythons = [process for process in ours if process.name().startswith("python")]
            return len(pythons) > 1 and [root, *(p for p in ours if p not in pythons), *pythons]

    ours = wait_until(with_worker, "a worker")
    yield ours
    attach.communicate(timeout=60)
    wait_until(lambda: not any(map(is_alive, ours)), "our processes to end")
