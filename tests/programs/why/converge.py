"""Rank 2 leaves the loop on a NaN."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def solve(tolerance, password):
    residual, iteration, rank = 1.0, 0, world.rank
    while residual > tolerance:  # at: loop
        world.allreduce(residual)
        residual /= 2
        iteration += 1
        if rank == 2 and iteration == 7:
            residual = float("nan")
    world.Barrier()


print("ready", flush=True)
solve(1e-8, f"hunter{2 * 424242}")
