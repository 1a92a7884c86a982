"""Rank 0 goes round the loop once more than the others."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
value, values = array("i", [1]), array("i", [0] * world.size)
for step in range(3 + (world.rank == 0)):
    world.Gather(value, values, root=0)  # at: gather
    world.Bcast(value, root=0)
    if step == 2:
        print("ready", flush=True)
