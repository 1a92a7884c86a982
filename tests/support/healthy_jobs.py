"""Seeded healthy jobs that look hung: timers, callbacks, threads, children and outside parties."""

import random
import re
from dataclasses import dataclass

from support.jobs import local_job
from support.mpis import ALL, Mpi
from support.tools import PROGRAMS

_IN_C = re.findall(r"WAY\((\w+), \d\)", (PROGRAMS / "looks_hung.c").read_text())
_IN_PYTHON = (
    "timer_sends future_sends event_loop_sends computing_thread lock_with_alarm queue_with_timeout "
    "lock_freed_by_timer slow_operator slow_unpickling sleeping_child polling"
)
WAYS = [("looks_hung.c", way) for way in _IN_C]
WAYS += [("looks_hung.py", way) for way in _IN_PYTHON.split()]
RECOVERIES = re.findall(
    r"^def (?!ready)(\w+)\(\)", (PROGRAMS / "recovers.py").read_text(), re.MULTILINE
)
WAYS += [("recovers.py", way) for way in RECOVERIES]
MEETINGS = ("barrier", "allreduce", "bcast", "recv", "wait", "finalize")
BUILDS = (("-g",), ("-g", "-O2"), ("-O2", "-s"))


@dataclass(frozen=True)
class HealthyJob:
    mpi: Mpi
    program: str
    way: str
    meeting: str = "barrier"
    ranks: int = 2
    actor: int = 0
    flags: tuple[str, ...] = BUILDS[1]

    def __str__(self):
        build = " ".join(self.flags) if self.program.endswith(".c") else "python"
        return f"{self.way} ({build}, {self.mpi.name}, {self.meeting}, {self.actor}/{self.ranks})"

    def start(self, seconds, prefix=()):
        """It ends by itself after about that long."""
        if self.program == "recovers.py":
            command = [*prefix, *self.mpi.command(self.program), self.way, seconds]
            return local_job(command, ready=1)
        program = self.mpi.command(self.program, *self.flags, "-lm", "-w")
        arguments = [self.way, self.meeting, self.actor, seconds]
        command = [*prefix, self.mpi.mpiexec, "-n", self.ranks, *program, *arguments]
        return local_job(command, self.mpi.environment, ready=self.ranks)


def healthy_job(seed):
    """Successive seeds go through all the ways, on one library after another."""
    rng = random.Random(seed)
    program, way = WAYS[seed % len(WAYS)]
    ranks = 1 if program == "recovers.py" else rng.choice((2, 2, 3))
    mpi = ALL[seed % len(ALL)]
    sends_to_itself = way.endswith(("_sends", "computing_thread")) and program.endswith(".py")
    if mpi.vendor == "Intel MPI" and sends_to_itself:
        mpi = ALL[0]  # on Intel MPI 2021.3, a thread's send to its own probing rank never arrives
    return HealthyJob(
        mpi, program, way, rng.choice(MEETINGS), ranks, rng.randrange(ranks), rng.choice(BUILDS)
    )
