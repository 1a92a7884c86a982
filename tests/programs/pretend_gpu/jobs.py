"""NCCL jobs for the pretend GPU: `jobs.py CASE [fixed]`. Fixed, a case repeats for ever.

Each case is one step of training. It runs three times without its fault, and then with it.
"""

import ctypes
import datetime
import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

case, is_fixed = sys.argv[1], len(sys.argv) > 2
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
before, after = (rank - 1) % size, (rank + 1) % size
HEALTHY_STEPS = int(os.getenv("HEALTHY_STEPS", "3"))


def ones(*shape):
    return torch.ones(*shape, device="cuda")


def layers(count):
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8, device="cuda") for _ in range(count)))


def sleep_if(condition):
    if condition:
        time.sleep(3600)


def steps():
    """Yield whether the step is the faulty one. Each step ends in a wait for the GPU."""
    for step in itertools.count():
        if step == HEALTHY_STEPS:
            os.write(1, b"ready\n")
        yield step == HEALTHY_STEPS and not is_fixed
        y.sum().item()  # at: item


def absent():
    """Rank 1 sleeps before an all_reduce."""
    for faulty in steps():
        sleep_if(faulty and rank == 1)
        dist.all_reduce(x)  # at: absent


def mismatch():
    """Rank 1 leaves out an all_reduce, and goes on to the broadcast."""
    for faulty in steps():
        if not (faulty and rank == 1):
            dist.all_reduce(x)  # at: mismatch
        dist.broadcast(y, 0)


def shutdown():
    """Rank 1 leaves out the last all_reduce, for which nobody waits before shutting down."""
    for faulty in steps():
        if not (faulty and rank == 1):
            dist.all_reduce(x)  # at: shutdown
        if faulty:
            dist.destroy_process_group()
            time.sleep(3600)


def backward():
    """Rank 1 sleeps, and autograd's thread of the others waits in DDP, with no Python frame."""
    layer = layers(1)
    layer.spare = torch.nn.Parameter(ones(1))
    model = torch.nn.parallel.DistributedDataParallel(layer, find_unused_parameters=True)
    for faulty in steps():
        loss = model(ones(4, 8)).sum()
        sleep_if(faulty and rank == 1)
        loss.backward()  # at: backward


def ring():
    """Rank 0 should send first, but all receive before they send."""
    for faulty in steps():
        if rank == 0 and not faulty:
            dist.send(x, after)
        dist.recv(x, before)  # at: ring
        if rank != 0 or faulty:
            dist.send(x, after)


def receive_first():
    """All receive before they send, from the first step on, so no communicator is made."""
    os.write(1, b"ready\n")
    dist.recv(x, before)  # at: receive_first
    dist.send(x, after)


def batch():
    """Rank 1 has its neighbours the wrong way round."""
    for faulty in steps():
        to, source = (before, after) if faulty and rank == 1 else (after, before)
        calls = [dist.P2POp(dist.isend, x, to), dist.P2POp(dist.irecv, y, source)]
        for work in dist.batch_isend_irecv(calls):  # at: batch
            work.wait()


def early_receive():
    """Rank 2 sleeps before an all_reduce, while rank 0 has posted a receive for after it."""
    for faulty in steps():
        work = dist.irecv(y, 1) if rank == 0 and faulty else None
        sleep_if(faulty and rank == 2)
        dist.all_reduce(x)  # at: early_receive
        if rank == 1:
            dist.send(x, 0)
        if rank == 0:
            (work or dist.irecv(y, 1)).wait()


def kernel():
    """A kernel of rank 1 never ends, and its all_reduce is queued behind it."""
    for faulty in steps():
        if faulty and rank == 1:
            ctypes.CDLL(None).pretend_stuck_kernel(None)
        dist.all_reduce(x)  # at: kernel


def lone_kernel():
    """Rank 1 waits for a kernel that never ends, before it has issued the all_reduce."""
    for faulty in steps():
        if faulty and rank == 1:
            ctypes.CDLL(None).pretend_stuck_kernel(None)
        torch.cuda.synchronize()
        dist.all_reduce(x)  # at: lone_kernel


def fsdp():
    """On a mesh of replicas and shards, rank 1 runs one forward pass too many."""
    mesh = init_device_mesh("cuda", (2, size // 2), mesh_dim_names=("replicate", "shard"))
    model = layers(3)
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    for faulty in steps():
        if faulty and rank == 1:
            model(ones(4, 8))  # at: fsdp
        model(ones(4, 8)).sum().backward()


def pipeline():
    """In PyTorch's own 1F1B schedule, a hook of stage 2 sleeps."""
    module, is_faulty = layers(1), [False]
    module.register_forward_hook(lambda *_: sleep_if(is_faulty[0] and rank == 2))
    example = ones(2, 8).requires_grad_()
    stage = PipelineStage(module, rank, size, x.device, input_args=example, output_args=example)
    # The stages vote on whether their shapes are fixed, and no vote arrives on a pretend GPU.
    vote = stage._warmup_backward_result
    stage._warmup_backward_result = lambda **result: torch.ones(vote(**result).shape)
    schedule = Schedule1F1B(stage, size, loss_fn=lambda output, target: output.sum())
    for is_faulty[0] in steps():
        inputs = [ones(2 * size, 8)] if rank == 0 else []
        schedule.step(*inputs, target=ones(2 * size, 8))  # at: pipeline


def graph():
    """Rank 1 sleeps before it replays a CUDA graph that holds an all_reduce."""
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        dist.all_reduce(x)
    for faulty in steps():
        sleep_if(faulty and rank == 1)
        captured.replay()


def two_backends():
    """In one group, rank 1 is at a collective of the CPU and the others at one of the GPU."""
    for faulty in steps():
        if not (faulty and rank == 1):
            dist.all_reduce(x)  # at: two_backends
        x.sum().item()
        dist.all_reduce(torch.ones(4))


def splits():
    """In an all-to-all, rank 1 sends rank 0 one element more than rank 0 expects."""
    for faulty in steps():
        sent = [2 + (faulty and rank == 1), *[2] * (size - 1)]
        dist.all_to_all_single(ones(2 * size), ones(sum(sent)), [2] * size, sent)  # at: splits


# Recorded captures hold the numbers of the lines above, so a new case goes here.
torch.cuda.set_device(0)
dist.init_process_group(
    os.getenv("BACKEND", "nccl"),
    timeout=datetime.timedelta(seconds=int(os.getenv("TIMEOUT", "600"))),
    device_id=torch.device("cuda:0") if os.getenv("EAGER") else None,
)
x, y = ones(4), ones(4)
dist.barrier()
globals()[case]()
