"""Rank 1 makes one reduction too many, long before the job hangs."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD


def global_sum(value):
    total = array("d", [value])
    world.Allreduce(MPI.IN_PLACE, total)
    return total[0]


print("ready", flush=True)
for step in range(20):
    if world.rank == 1 and step == 5:
        global_sum(3)  # at: extra
    energy = global_sum(1)
    mass = global_sum(2)
world.Barrier()
