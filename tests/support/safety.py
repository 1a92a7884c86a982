"""A job that can be released, to show that nothing harmed it."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import psutil

from hangscope.guard.ending import is_alive
from support.jobs import mpi_job
from support.mpis import OPENMPI4
from support.tools import HANGSCOPE, wait_until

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


def kill_while_holding(job, victim):
    """A stop lasts microseconds, so the tracer is frozen in one. `victim` counts up from the
    worker: 0 is the worker, 1 its collector and 2 hangscope."""
    rank = ranks_of(job)[1].pid
    has_killed = False
    while not has_killed:
        with _attaching(job, "0.3") as ours:
            hangscope, worker = ours[0], ours[-1]
            victims = (worker, worker.parent(), hangscope)
            if has_killed := _freeze_in_a_stop(worker, rank):
                victims[victim].kill()


def _freeze_in_a_stop(worker, rank):
    with open(f"/proc/{rank}/stat", "rb", 0) as stat, contextlib.suppress(psutil.Error, OSError):
        while is_alive(worker):
            if not any(b") t " in os.pread(stat.fileno(), 100, 0) for _ in range(2000)):
                continue
            os.kill(worker.pid, signal.SIGSTOP)
            while any(status(thread.id)["State"][0] in "RS" for thread in worker.threads()):
                continue
            if status(rank)["State"].startswith("t"):
                return True
            worker.resume()
    return False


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
