"""Real jobs on this machine. Each rank of a test program prints `ready` before its fault."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.tools import HANGSCOPE, diagnosis_of, kept, run, wait_until


@dataclass
class LocalJob:
    process: subprocess.Popen
    folder: Path

    @property
    def pid(self):
        return self.process.pid

    def output(self):
        return (self.folder / "job.log").read_text(errors="replace")

    def await_ready(self, count):
        def ready():
            has_ended = self.process.poll() is not None
            assert self.output().count("ready") >= count or not has_ended, self.output()
            return self.output().count("ready") >= count

        wait_until(ready, self.output)

    def attach(self, *options, window="1", prefix=()):
        arguments = ("attach", "--pid", self.pid, "--json", "--window", window, *options)
        done = run([*prefix, HANGSCOPE, *arguments], cwd=self.folder)
        return kept(diagnosis_of(done), self.folder)

    def root(self):
        return psutil.Process(self.pid)

    def family(self):
        return descendants(self.pid)

    def named(self, name):
        return descendants(self.pid, lambda process: process.name() == name)


def descendants(pid, where=lambda process: True):
    """Any process can end while `where` looks at it, and is then left out."""
    found = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            # What a process hides as it exits is refused, not missing.
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                if where(process):
                    found.append(process)
    return found


def kill_all(processes):
    """The death of one may end the others first."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def has_open(process, ending):
    return any(file.path.endswith(ending) for file in process.open_files())


@contextlib.contextmanager
def local_job(command, environment=None, ready=0, is_niced=True, **options):
    """Niced by default, because hung ranks spin."""
    with tempfile.TemporaryDirectory(prefix="job-") as name:
        folder = Path(name)
        with (folder / "job.log").open("ab") as log:
            process = subprocess.Popen(
                [*["nice"] * is_niced, *map(str, command)],
                env=os.environ | {"TMPDIR": name} | (environment or {}),
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": name}
                | options,
            )
        job = LocalJob(process, folder)
        try:
            job.await_ready(ready)
            yield job
        finally:
            end(process, job.family())


def end(process, family):
    """Also removes the shared memory that killed ranks leave behind."""
    segments = set()
    for member in family:
        with contextlib.suppress(psutil.Error, OSError):
            words = Path(f"/proc/{member.pid}/maps").read_text().split()
            segments |= {word for word in words if word.startswith("/dev/shm/")}
    process.kill()
    kill_all(family)
    process.wait()
    for segment in segments:
        Path(segment).unlink(missing_ok=True)


def mpi_job(mpi, program, *arguments, ranks=3, flags=(), environment=None, ready=None, **options):
    command = [mpi.mpiexec, "-n", ranks, *mpi.command(program, *flags), *arguments]
    settings = mpi.environment | (environment or {})
    return local_job(command, settings, ranks if ready is None else ready, **options)
