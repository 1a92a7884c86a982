"""Two threads use one process group, and those of rank 2 get there in the other order."""

import os
import threading
import time

import torch
import torch.distributed as dist


def save_checkpoint():
    time.sleep(0 if rank == 2 else 3)
    dist.broadcast(torch.zeros(4), src=0)


dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
print(f"ready {rank} {os.getpid()}\n", end="", flush=True)
saver = threading.Thread(target=save_checkpoint, name="saver")
saver.start()
time.sleep(1)
dist.all_reduce(torch.ones(4))
saver.join()
dist.barrier()
