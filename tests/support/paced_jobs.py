"""Jobs that run for ever, with or without a planted slowdown."""

import contextlib
import random
import subprocess
from dataclasses import dataclass

from support.jobs import mpi_job
from support.mpis import ALL, OPENMPI4, Mpi
from support.tools import marked_line

PACE_NOTES = {"slow-rank", "livelock", "cpu-throttled", "swapping", "idle-cpus"}
# For each kind of work, the mark of its line in paced.c, and the words that the evidence uses.
WORKS = {
    "sleep": ("sleep", "asleep in rest"),
    "compute": ("compute", "computing in relax"),
    "extra": ("compute", "computing in relax"),
    "write": ("write", "on I/O in save"),
}


@dataclass(frozen=True)
class PacedJob:
    work: str = "sleep"
    exchange: str = "allreduce"
    slow_rank: int = 1
    factor: float = 1
    milliseconds: int = 20
    ranks: int = 3
    mpi: Mpi = None
    flags: tuple[str, ...] = ("-g",)

    def __str__(self):
        return (
            f"{self.work} {self.exchange} x{self.factor} on {self.slow_rank}/{self.ranks}, "
            f"{self.milliseconds} ms, {self.mpi.name} {' '.join(self.flags)}"
        )

    def start(self, **options):
        arguments = self.work, self.exchange, self.slow_rank, self.factor, self.milliseconds
        mpi = self.mpi or OPENMPI4
        return mpi_job(mpi, "paced.c", *arguments, ranks=self.ranks, flags=self.flags, **options)

    @property
    def cause(self):
        """What the evidence must say of the slow rank."""
        mark, words = WORKS[self.work]
        return f"{words}, paced.c:{marked_line('paced.c', mark)}"


def paced_job(seed, is_balanced, cores):
    """Ranks that compute have a core each. Those that sleep may be more than the cores."""
    rng = random.Random(seed)
    work = rng.choice(("sleep", "compute") if is_balanced else ("sleep", *WORKS))
    ranks = rng.choice((2, 3, 4, 6)) if work == "sleep" or is_balanced else min(cores, 4)
    return PacedJob(
        work,
        rng.choice(("allreduce", "barrier", "ring", "halo")),
        rng.randrange(ranks),
        1 if is_balanced else rng.choice((1.5, 2, 3, 5, 8)),
        rng.choice((5, 10, 20, 40)),
        ranks,
        ALL[seed % len(ALL)],
        rng.choice((("-g",), ("-g", "-O2"))),
    )


def pace_notes(diagnosis):
    """The findings that speak of the job's pace. That ranks share CPUs is true of most tests."""
    return [
        finding["signature"]
        for finding in diagnosis["findings"]
        if finding["signature"] in PACE_NOTES or finding["verdict"] == "progressing"
    ]


@contextlib.contextmanager
def busy_processes(count, *prefix):
    command = [*map(str, prefix), "sh", "-c", "while :; do :; done"]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
