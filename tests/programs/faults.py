"""Ways for a Python rank to hang, as in faults.c."""

import ctypes
import sys
import threading
import time
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, broken = world.rank, len(sys.argv) < 3


def error_then_finalize():
    if broken and rank == 1:
        while Path("job.log").read_text().count("ready") < world.size:
            pass  # or the others' output could land inside the exception's line
        raise ValueError("negative density")
    world.Barrier()


class Shared:
    def __del__(self):
        world.Barrier()


def collective_in_destructor():
    shared = Shared()
    if broken and rank == 2:
        del shared
    world.allgather(rank)


def gil_deadlock():
    mutex = ctypes.create_string_buffer(64)
    releasing, holding = ctypes.CDLL(None), ctypes.PyDLL(None)
    locked = threading.Event()

    def helper():
        releasing.pthread_mutex_lock(mutex)
        locked.set()
        time.sleep(0.05)
        releasing.pthread_mutex_unlock(mutex)

    if rank == 1:
        threading.Thread(target=helper).start()
        locked.wait()
        (holding if broken else releasing).pthread_mutex_lock(mutex)
        releasing.pthread_mutex_unlock(mutex)
    world.Barrier()


def pickled_allreduce():
    world.allreduce(rank)
    if broken and rank == 2:
        sys.exit()
    world.allreduce(rank)


def poll_loop():
    if rank == 0 and not broken:
        world.send("done", dest=1, tag=7)
    while rank == 1 and not world.Iprobe(source=0, tag=7):
        time.sleep(0.001)
    if rank == 1:
        world.recv(source=0, tag=7)
    world.Barrier()


def ping_pong_in_pairs():
    partner = rank ^ 1
    if rank % 2:
        world.send(0, dest=partner)
    while True:
        world.send(world.recv(source=partner), dest=partner)


def slow_leader():
    if rank == 0:
        time.sleep(0.05)
    world.Barrier()


world.Barrier()
print("ready", flush=True)
while True:
    globals()[sys.argv[1]]()
