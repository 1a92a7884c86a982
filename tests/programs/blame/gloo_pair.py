"""A correct program of two ranks."""

import torch.distributed as dist

print("ready", flush=True)
dist.init_process_group("gloo")
dist.barrier()
