"""Rank 1 waits in MPI_Recv with the GIL held, and the thread that must send first needs it."""

import ctypes
import os
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
extension = ctypes.PyDLL(MPI.__file__)  # like a binding that does not release the GIL


def send_request():
    time.sleep(0.5)
    world.Send(bytearray(4), dest=0, tag=1)


print(f"ready {world.rank} {os.getpid()}\n", end="", flush=True)
if world.rank == 0:
    world.Recv(bytearray(4), source=1, tag=1)
    world.Send(bytearray(4), dest=1, tag=2)
elif world.rank == 1:
    threading.Thread(target=send_request, name="sender").start()
    reply = ctypes.create_string_buffer(4)
    byte, comm = (ctypes.c_void_p(MPI._handleof(handle)) for handle in (MPI.BYTE, world))
    extension.MPI_Recv(reply, 4, byte, 0, 2, comm, ctypes.create_string_buffer(64))
world.Barrier()
