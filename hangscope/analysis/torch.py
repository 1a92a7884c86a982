"""The torch.distributed call that a stack is in."""

import re

from hangscope.model.capture import Stack

PREFIX = "dist."
RENDEZVOUS = "dist.init_process_group"
SHUTDOWN = "dist.destroy_process_group"
GRADIENTS = "DDP gradient all_reduce"
BUFFERS = "DDP broadcast"
WORK_WAIT = "Work.wait"
DEVICE_WAIT = "CUDA synchronize"
SEND, RECEIVE = "dist.send", "dist.recv"

_COLLECTIVE = re.compile(
    r"DDP .*|dist\.(all_\w+|broadcast\w*|reduce\w*|gather\w*|scatter\w*|(monitored_)?barrier"
    r"|new_group|destroy_process_group)"
)
_NATIVE_WAITS = (
    (re.compile(r"c10d::Reducer::finalize_backward"), GRADIENTS),
    (re.compile(r"c10d::(broadcast_coalesced|verify_params_across|Reducer::sync_bucket)"), BUFFERS),
    (re.compile(r"c10d::\S*Work\w*::(wait|synchronize)|\bnccl[A-Z]\w+ \("), WORK_WAIT),
    (re.compile(r"\bcu(da)?(Stream|Ctx|Device|Event)Synchronize"), DEVICE_WAIT),
    (re.compile(r"c10d::TCPStore::(TCPStore|waitForWorkers)"), RENDEZVOUS),
)


def torch_call(names: str, python: Stack) -> str | None:
    calls = [
        f"{PREFIX}{frame.function}"
        for frame in python
        if (frame.file or "").endswith("torch/distributed/distributed_c10d.py")
    ]
    # The outermost: all_gather_object calls all_gather, and init_process_group a barrier.
    for call in reversed(calls):
        if call in (RENDEZVOUS, SEND, RECEIVE) or is_collective(call):
            return call
    return next((call for frames, call in _NATIVE_WAITS if frames.search(names)), None)


def is_collective(call: str) -> bool:
    return bool(_COLLECTIVE.fullmatch(call))
