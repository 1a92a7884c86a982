"""A job that runs for ever, in which one rank may take longer over each step.

paced.py mpi|ddp|loader|zero_step SLOW_RANK FACTOR MILLISECONDS
"""

import os
import sys
import time

kind, slow_rank, factor, milliseconds = sys.argv[1], int(sys.argv[2]), *map(float, sys.argv[3:5])


def seconds_of(rank):
    return milliseconds / 1000 * (factor if rank == slow_rank else 1)


def augment(seconds):
    time.sleep(seconds)  # at: augment


def say_ready(rank):
    print("ready", rank, os.getpid(), flush=True)


def with_mpi():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    say_ready(world.rank)
    t, t_end, step = 0.5, 1e6, 0
    own_dt = 0.0 if kind == "zero_step" and world.rank == slow_rank else 0.01
    while t < t_end:  # at: time loop
        augment(seconds_of(world.rank))
        dt = world.allreduce(own_dt, op=MPI.MIN)
        t += dt
        step += 1


def with_torch():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))

    class Samples(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                augment(seconds_of(rank))
                yield torch.ones(8)

    batches = torch.utils.data.DataLoader(Samples(), num_workers=int(kind == "loader"))
    for step, batch in enumerate(batches):  # at: next batch
        model(batch).sum().backward()
        if step == 2:
            say_ready(rank)


with_torch() if kind in ("ddp", "loader") else with_mpi()
