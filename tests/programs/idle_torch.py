"""PyTorch ranks in a gloo all_reduce that rank 1 never joins."""

import signal

import torch
import torch.distributed as dist

torch.set_num_threads(1)
dist.init_process_group("gloo")
print("ready", flush=True)
if dist.get_rank() == 1:
    signal.pause()
dist.all_reduce(torch.ones(4))
