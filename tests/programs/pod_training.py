"""A rank of a torch.distributed job on Kubernetes: `pod_training.py CASE`.

The lab has no DNS, so rank 0 leaves its address in the folder that all pods share.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

case, rank, shared = sys.argv[1], int(os.environ["RANK"]), Path(os.environ["SHARED"])
torch.set_num_threads(1)
if rank == 0:
    (shared / "address").write_text(os.environ["POD_IP"])
    (shared / "address").rename(shared / "master")
while not (shared / "master").exists():
    time.sleep(0.1)
os.environ["MASTER_ADDR"] = (shared / "master").read_text()
print("joining", flush=True)
dist.init_process_group("gloo")

for step in itertools.count():
    if step == 1:
        print("ready", flush=True)
    if step == 2 and case == "mismatch" and rank == 1:
        dist.barrier()  # at: barrier
    if step == 2 and case == "crash" and rank == 1:
        raise ValueError("the shard is empty")
    dist.all_reduce(torch.ones(4))
