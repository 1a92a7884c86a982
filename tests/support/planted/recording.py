"""Running the job of a seed, and recording what a collector captures of it."""

import contextlib
import json
import random
import re
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from support import random_training
from support.jobs import end, local_job, mpi_job
from support.mpis import INTEL_NEW, INTEL_OLD, MPICH4, MPICH5, OPENMPI4, OPENMPI5
from support.planted.programs import SIZES, planted_program
from support.planted.spelling import SUFFIXES, source
from support.tools import HOME, REPOSITORY, causes, run, wait_until
from support.training import PYTHON, SETTINGS

QUIET_SECONDS = 0.4
ATTEMPTS = 3
TORCH_SHARE = 12  # one seed in so many is a job of PyTorch
LIBRARIES = (OPENMPI4,) * 5 + (OPENMPI5,) * 2 + (MPICH4, MPICH5, MPICH5, INTEL_OLD, INTEL_NEW)
BUILDS = (("-g", "-O0"),) * 4 + (("-g", "-O1"), ("-g", "-O2"), ("-g", "-O2"), ("-O2", "-s"))
# Ranks give way while they wait, so that many of them fit on one core.
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1", "I_MPI_THREAD_YIELD": "2"}


def record_mpi(seed, command):
    """Return the record of a seed's MPI job, or None if the job ends in spite of its fault."""
    rng = random.Random(f"setting {seed}")
    mpi = rng.choice(LIBRARIES)
    languages = ("c",) * 6 + ("mpi", "mpi", "mpi4py")
    language = rng.choice([name for name in languages if name not in mpi.lacks])
    flags = rng.choice(BUILDS)
    # The ranks of the MPICH family spin, which makes large jobs slow.
    sizes = SIZES if mpi.vendor == "Open MPI" else [size for size in SIZES if size <= 6]
    program = planted_program(seed, language, sizes=sizes)
    return record_program(program, mpi, flags, command, seed)


def record_program(program, mpi, flags, command, seed=0):
    record = {
        "seed": seed,
        "label": program.label,
        "setting": f"{mpi.name} {program.language} {program.style} {' '.join(flags)}",
        "size": program.size,
        "signatures": program.signatures,
        "culprits": program.culprits,
        "peers": program.peers,
        "source": source(program),
    }
    is_healthy = program.label.endswith("slow")
    with _running(program, mpi, flags) as job:
        evidence = _capture_when_quiet(command, job.pid, job, program.size, is_healthy)
    return evidence and record | evidence


@contextlib.contextmanager
def _running(program, mpi, flags):
    flags = (*flags, "-fopenmp") if program.language == "c" else flags
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"planted{SUFFIXES[program.language]}")
        path.write_text(source(program))
        with mpi_job(
            mpi, path, ranks=program.size, flags=flags, ready=1, environment=YIELDING
        ) as job:
            yield job


def torch_server():
    """Start the process that forks PyTorch jobs, so that PyTorch is imported only once."""
    return local_job([PYTHON, random_training.__file__], SETTINGS, stdin=subprocess.PIPE)


def record_torch(seed, command, server):
    size = random.Random(f"setting {seed}").choice((2, 3, 3, 4, 4, 5))
    program, is_healthy = random_training.random_program(seed, size), seed % (8 * TORCH_SHARE) == 0
    started, ready = (server.output().count(word) for word in ("started", "ready"))
    server.process.stdin.write(f"{seed} {'healthy' if is_healthy else 'faulty'} {size}\n".encode())
    server.process.stdin.flush()
    wait_until(lambda: server.output().count("started") > started, server.output)
    parent = psutil.Process(int(re.findall(r"started (\d+)", server.output())[-1]))
    try:
        server.await_ready(ready + size)
        evidence = _capture_when_quiet(command, parent.pid, server, size, is_healthy)
    finally:
        end(parent, parent.children(recursive=True))
    record = {
        "seed": seed,
        "label": f"torch: {'slow' if is_healthy else program.fault}",
        "setting": "torch",
        "size": size,
        "signatures": ("straggler",) if is_healthy else random_training.SIGNATURES,
        "culprits": (program.culprit,),
        "peers": program.peers,
        "source": "",
    }
    return evidence and record | evidence


def _capture_when_quiet(command, pid, job, size, is_healthy):
    """Capture a job once it has stopped announcing phases. Return None if it never does."""
    last = [None, 0.0]

    def is_quiet():
        if (now := job.output()) != last[0]:
            last[:] = now, time.monotonic()
        return time.monotonic() > last[1] + QUIET_SECONDS

    bundle = job.folder / "capture.zip"
    for _ in range(ATTEMPTS):
        wait_until(is_quiet, "the job to hang or end")
        bundle.unlink(missing_ok=True)
        if job.process.poll() is not None:
            return None
        options = ("--json", "--window=0.3", "--deadline=100", "-o", bundle)
        done = run([command, "attach", "--pid", pid, *options])
        diagnosis = json.loads(done.stdout) if done.returncode == 0 else None
        if not diagnosis or len(diagnosis["ranks"]) < size or diagnosis["verdict"] == "failed":
            return None
        is_still = is_healthy or diagnosis["verdict"] != "progressing"
        # On a crowded machine, a rank may get no CPU in the whole window.
        were_all_seen = all(rank["status"] != "unknown" for rank in diagnosis["ranks"])
        is_in_library = causes(diagnosis)[:1] == ["stuck-in-library"]  # and so before its fault
        if job.output() == last[0] and is_still and were_all_seen and not is_in_library:
            break
    else:
        return None
    with zipfile.ZipFile(bundle) as archive:
        names = (name for name in archive.namelist() if name.endswith((".json", ".jsonl")))
        return {"members": {name: portable(archive.read(name).decode()) for name in names}}


def portable(text):
    """Return the text with the usual paths in place of this checkout's."""
    text = text.replace(f"{REPOSITORY}/", "/src/hangscope/")
    text = text.replace(f"{Path.home()}/.cache/", "/home/user/.cache/")
    return text.replace(f"{HOME}/", "/opt/hangscope-test/")
