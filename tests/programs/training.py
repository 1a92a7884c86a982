"""Ways for a torch.distributed job to hang: `training.py CASE [fixed]`.

Under no launcher it starts RANKS ranks itself, with the start method in START.
"""

import ctypes
import itertools
import os
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

case, broken = sys.argv[1], len(sys.argv) < 3
torch.set_num_threads(1)


def ready():
    os.write(1, b"ready\n")


def rounds():
    """For ever, and says `ready` once the first round is done."""
    yield 0
    ready()
    yield from itertools.count(1)


def mismatch(rank, size):
    for step in rounds():
        if broken and rank == 1 and step:
            dist.barrier()
        dist.all_reduce(torch.ones(4))  # at: all_reduce


def extra_async(rank, size):
    for _ in range(2100):  # more than the recorder holds
        dist.barrier()
    for step in rounds():
        if broken and rank == 1 and step:
            dist.broadcast(torch.ones(4), src=0, async_op=True)  # at: extra
        dist.all_reduce(torch.ones(4), async_op=True).wait()


def lone_async_save(rank, size):
    from torch.distributed.checkpoint import async_save

    state = torch.nn.Linear(4, 4).state_dict()
    ready()
    if rank == 0:
        async_save(state, checkpoint_id="checkpoint").result()  # at: async_save
    dist.barrier()


def async_save_awaited_later(rank, size):
    from torch.distributed.checkpoint import async_save

    state, saving = torch.nn.Linear(4, 4).state_dict(), None
    ready()
    if rank == 0:
        saving = async_save(state, checkpoint_id="checkpoint")  # at: started_save
    if saving:
        saving.result()
    dist.barrier()


def group_order(rank, size):
    groups = [dist.new_group([0, 1], group_desc=name) for name in ("grads", "stats")]
    for step in rounds():
        for group in groups[:: -1 if broken and rank == 1 and step else 1] if rank < 2 else ():
            dist.all_reduce(torch.ones(4), group=group)
        dist.barrier()


def mesh(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    grid = init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("dp", "tp"))
    sharded = distribute_tensor(torch.ones(size, 4), grid["tp"], [Shard(0)])
    side = dist.new_group()
    for step in rounds():
        if not (broken and rank == 2 and step):
            sharded.full_tensor().sum().item()
        dist.barrier(side)


def fsdp(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 6))
    grid = init_device_mesh("cpu", (size,))
    for part in (*model, model):
        fully_shard(part, mesh=grid)
    for step in rounds():
        model(torch.ones(6)).sum().backward()
        if broken and rank == 0 and step:
            model[0].weight.full_tensor().sum().item()
        dist.barrier()


def pipeline(rank, size):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    stage = PipelineStage(torch.nn.Linear(4, 4), rank, size, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 2, loss_fn=torch.nn.functional.mse_loss)
    batch = torch.ones(4, 4)
    for step in rounds():
        if not (broken and rank == 0 and step):
            schedule.step(*[batch] * (rank == 0), target=batch if rank == size - 1 else None)
        dist.barrier()


def receive_ring(rank, size):
    for step in rounds():
        receiving = dist.irecv(torch.ones(4), (rank - 1) % size, tag=7)
        if broken and step:
            receiving.wait()
        dist.send(torch.ones(4), (rank + 1) % size, tag=7)
        receiving.wait()


def uneven_batches(rank, size):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    for step in rounds():
        for _ in range(3 + bool(broken and rank == 0 and step)):
            model(torch.ones(4)).sum().backward()
        dist.barrier()


def lone_evaluation(rank, size):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    model = DistributedDataParallel(layers)
    for step in rounds():
        model(torch.randn(4, 4)).sum().backward()
        if rank == 0 and step:
            with torch.no_grad():
                (model if broken else model.module)(torch.randn(4, 4))
        dist.barrier()


def busy_rank(rank, size):
    dist.barrier()
    ready()
    while rank == 1:
        {str(number): [number] for number in range(1000)}
    dist.barrier()


def background_save(rank, size):
    def save():
        time.sleep(3600)
        dist.broadcast(torch.ones(1), src=0, group=side)

    side = dist.new_group()
    ready()
    if rank == 0:
        threading.Thread(target=save).start()
    else:
        dist.broadcast(torch.ones(1), src=0, group=side)
    dist.barrier()


class Samples(torch.utils.data.Dataset):
    def __init__(self, is_odd):
        self.is_odd = is_odd

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        if index == 1:
            ready()
        if self.is_odd and index == 1 and broken:
            os.mkfifo("shard")
            open("shard").close()  # at: worker
        while self.is_odd and index == 1:
            time.sleep(0.05)
        return torch.ones(4)


def data_loader(rank, size):
    samples = Samples(is_odd=rank == 1)
    for batch in torch.utils.data.DataLoader(
        samples, num_workers=2, multiprocessing_context="fork"
    ):
        dist.all_reduce(batch)


def dead_producer(rank, size):
    def produce():
        for step in rounds():
            if broken and rank == 1 and step:
                raise ValueError("corrupt sample")
            batches.put(torch.ones(4))

    batches = queue.Queue(2)
    threading.Thread(target=produce).start()
    while True:
        dist.all_reduce(batches.get())


def failed_exit(rank, size):
    threading.Thread(target=threading.Event().wait).start()
    dist.barrier()
    ready()
    if rank == 1:
        raise ValueError("loss is NaN")  # at: raise
    dist.all_reduce(torch.ones(4))


def device(rank, size):
    cuda = ctypes.CDLL(os.environ["STAND_IN"])
    for step in rounds():
        cuda.cudaStreamSynchronize(-1 if broken and rank == 1 and step else 20)  # at: device
        dist.all_reduce(torch.ones(4))


def rendezvous(rank, size):
    dist.barrier()


def main(rank, size):
    if case == "rendezvous":
        ready()
    dist.init_process_group("gloo", rank=rank, world_size=size)
    globals()[case](rank, size)


def started(index, count):
    """Each task of an outer launcher starts `count` ranks."""
    task, tasks = (int(os.getenv(n, d)) for n, d in (("SLURM_PROCID", 0), ("SLURM_NTASKS", 1)))
    main(task * count + index, tasks * count)


if __name__ == "__main__":
    if "START" in os.environ:
        count = int(os.environ["RANKS"])
        torch.multiprocessing.start_processes(
            started, (count,), count, start_method=os.environ["START"]
        )
    else:
        main(int(os.getenv("RANK") or os.environ["SLURM_PROCID"]), int(os.environ["WORLD_SIZE"]))
