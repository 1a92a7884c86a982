"""Ways for a torch.distributed job to hang, as in faults.c."""

import os
import sys
import time

import torch
import torch.distributed as dist

case, broken = sys.argv[1], len(sys.argv) < 3
rank = int(os.getenv("RANK") or os.environ["SLURM_PROCID"])
size = int(os.getenv("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
torch.set_num_threads(1)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        if broken and rank == 1 and index == 1:
            time.sleep(3600)  # at: worker
        return torch.ones(4)


def mismatch():
    while True:
        if broken and rank == 1:
            dist.barrier()
        dist.all_reduce(torch.ones(4))  # at: all_reduce


def uneven_batches():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    for _ in range(4):
        model(torch.ones(4)).sum().backward()
    print("ready", flush=True)
    while True:
        for _ in range(2 + (broken and rank == 0)):
            model(torch.ones(4)).sum().backward()
        dist.barrier()


def data_loader():
    for batch in torch.utils.data.DataLoader(Samples(), num_workers=2):
        dist.all_reduce(batch)


if case == "rendezvous":
    print("ready", flush=True)
dist.init_process_group("gloo", rank=rank, world_size=size)
if case not in ("rendezvous", "uneven_batches"):
    print("ready", flush=True)
globals().get(case, mismatch)()
