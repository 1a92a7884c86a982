"""Rank 1 broadcasts while the others wait in a barrier."""

from array import array

from mpi4py import MPI

world, value = MPI.COMM_WORLD, array("i", [0])
world.Barrier()
print("ready", flush=True)
if world.rank == 1:
    world.Bcast(value, root=0)
else:
    world.Barrier()
