"""Two ranks receive first. Each has a thread that only sleeps and prints."""

import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def heartbeat(stop):
    while not stop.wait(30):
        print(f"rank {world.rank} is alive at {time.time():.0f}", flush=True)


threading.Thread(target=heartbeat, args=(threading.Event(),), daemon=True).start()
print("ready", flush=True)
world.recv(source=1 - world.rank)
