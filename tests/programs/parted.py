"""Rank 2 waits on an empty queue, and the rest for rank 2."""

import faulthandler
import queue
import signal

from mpi4py import MPI

world = MPI.COMM_WORLD
dumps = open(f"faulthandler-rank{world.rank}.txt", "w")  # noqa: SIM115
faulthandler.register(signal.SIGUSR1, dumps)
print("ready", flush=True)
if world.rank == 2:
    queue.Queue().get()  # at: odd
world.allreduce(1.0)
