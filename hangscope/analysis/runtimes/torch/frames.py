"""PyTorch's frames, and the torch.distributed call that a stack is in."""

import re

from hangscope.analysis.job.sites import FrameRules, Site, module_name
from hangscope.model.calls import TORCH_RENDEZVOUS, meaning_of
from hangscope.model.capture import Call, Frame, Stack
from hangscope.model.frames.device_calls import device_call, is_device_call
from hangscope.model.frames.python_names import plain_name

LOADING = "DataLoader"
_MODULE = re.compile(r"lib(torch\w*|c10\w*|gloo|[nr]ccl|cuda\w*|amdhip64|hsa-runtime64)[.-]")
_SCRIPT = re.compile(r"/(site|dist)-packages/torch/")
_NATIVE_WAITS = {
    "DDP gradient all_reduce": r"c10d::Reducer::finalize_backward",
    "DDP broadcast": r"c10d::(broadcast_coalesced|verify_params_across|Reducer::sync_bucket)"
    r"|_distributed_broadcast_coalesced \(distributed\.py\)",
    "Work.wait": r"c10d::\S*Work\w*::(wait|synchronize)",
    TORCH_RENDEZVOUS: r"c10d::TCPStore::(TCPStore|waitForWorkers)",
}
_CONNECTING = re.compile(r"ProcessGroupNCCL::(init|get)NCCLComm\b")


def is_connecting(site: Site) -> bool:
    """Return whether a thread makes a NCCL communicator, which blocks until its members come."""
    return bool(_CONNECTING.search(site.names))


def is_in_backward(site: Site) -> bool:
    """Return whether a thread waits for another thread of autograd to run a backward pass."""
    is_waiting = "ReadyQueue::pop" in site.names or "ivalue::Future::wait" in site.names
    return is_waiting and "torch::autograd::Engine::execute" in site.names


class TorchFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return bool(_MODULE.match(module_name(frame)) or _SCRIPT.search(frame.file or ""))

    def call_of(self, site: Site, recorded: Call | None) -> Call | None:
        if recorded and not is_device_call(recorded.name):
            return None
        # The outermost: all_gather_object calls all_gather, and init_process_group a barrier.
        for frame in reversed(site.python):
            is_distributed = (frame.file or "").endswith("torch/distributed/distributed_c10d.py")
            if is_distributed and meaning_of(f"dist.{frame.function}").kind != "other":
                return Call(f"dist.{frame.function}")
        for name, frames in _NATIVE_WAITS.items():
            if re.search(frames, site.names):
                return Call(name)
        on_device = None if recorded else device_call(site.native)
        return Call(on_device[0]) if on_device else None

    def is_service(self, start: Frame | None, python: Stack) -> bool:
        pins_memory = any(frame.function == "_pin_memory_loop" for frame in python)
        return pins_memory or super().is_service(start, python)

    def wait_name(self, native: Stack, python: Stack) -> str | None:
        for frame in python:
            if plain_name(frame) == "_try_get_data" and (frame.file or "").endswith(
                "dataloader.py"
            ):
                return LOADING
        return None
