"""An MPI program with a choice of bugs. Arguments: the bug, and the pid of the demo command."""

import ctypes
import fcntl
import math
import os
import sys
from array import array
from pathlib import Path

from mpi4py import MPI

PR_SET_PTRACER = 0x59616D61

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size
value, values = array("d", [1.0]), array("d", [0.0] * size)


def root_stuck_in_gather() -> None:
    residual = 1.0 + (rank == 0)  # each rank has its own idea of when to stop
    while residual > 1.5:
        world.Gather(value, values, root=0)
        residual /= 2


def recv_cycle() -> None:
    world.Recv(value, source=left, tag=7)
    world.Send(value, dest=right, tag=7)


def send_cycle() -> None:
    halo = bytearray(1 << 20)
    world.Send(halo, dest=right, tag=7)
    world.Recv(halo, source=left, tag=7)


def wait_cycle() -> None:
    requests = [world.Irecv(value, source=left, tag=1), world.Irecv(values, source=right, tag=2)]
    MPI.Request.Waitall(requests)


def tag_mismatch() -> None:
    if rank == 1:
        world.Ssend(value, dest=2, tag=8)
    elif rank == 2:
        world.Recv(value, source=1, tag=7)


def message_never_sent() -> None:
    if rank == 0:
        world.Recv(value, source=3, tag=7)
    world.Barrier()


def collective_mismatch() -> None:
    if rank == 2:
        world.Barrier()
    world.Allreduce(MPI.IN_PLACE, value)


def collective_skipped() -> None:
    if rank != 2:
        world.Allreduce(MPI.IN_PLACE, value)


def communicator_mismatch() -> None:
    duplicate = world.Dup()
    (duplicate if rank == 2 else world).Barrier()


def file_lock() -> None:
    with open("restart.h5", "w") as restart:
        if rank == 1:
            fcntl.flock(restart, fcntl.LOCK_EX)
        world.Barrier()
        if rank == 3:
            fcntl.flock(restart, fcntl.LOCK_EX)
        world.Barrier()


def straggler() -> None:
    angle = 1.0
    while rank == 2 and angle != 0.5:
        angle = math.cos(angle)
    world.Barrier()


def main() -> None:
    # Where Yama's scope is 1, this lets the demo command and its collector attach.
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(int(sys.argv[2])), 0, 0, 0)
    world.Barrier()
    os.nice(10)  # four ranks are about to spin
    Path(f"ready-{rank}").touch()
    solve = globals()[sys.argv[1].replace("-", "_")]
    solve()
    MPI.Finalize()


if __name__ == "__main__":
    main()
