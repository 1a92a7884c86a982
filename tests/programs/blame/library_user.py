"""Calls a library's collective on rank 0 alone. The library waits for messages of its own."""

import sys

from mpi4py import MPI

sys.path.insert(0, sys.argv[1])
from meshes import Space

world = MPI.COMM_WORLD
space = Space(world)
print("ready", flush=True)
if world.rank == 0:  # at: guard
    space.refine()
total = world.allreduce(1)
