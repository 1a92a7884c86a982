"""JAX's frames, and the call between processes that a stack is in."""

import re

from hangscope.analysis.job.sites import FrameRules, Site
from hangscope.model.capture import Call, Frame, Stack
from hangscope.model.frames.python_names import plain_name

INITIALIZE, SHUTDOWN = "jax.distributed.initialize", "jax.distributed.shutdown"
_PACKAGE = re.compile(r"-packages/(jax|jaxlib|jax_plugins)/")
# XLA's operations, by how the functions that run them on a CPU are named.
_OPERATIONS = {
    "AllReduce": "XLA all-reduce",
    "AllGather": "XLA all-gather",
    "AllToAll": "XLA all-to-all",
    "ReduceScatter": "XLA reduce-scatter",
    "CollectivePermute": "XLA collective-permute",
}
_OPERATION = re.compile(rf"(?:xla::cpu::|__xla_cpu_runtime_)[\w:]*?({'|'.join(_OPERATIONS)})")
# Only these lead to other processes. The devices of one process meet in the same operations.
_TO_OTHERS = re.compile(r"[Gg]loo|::Mpi")
_SERVICE_CALLS = {"ExchangeTopologies": "jax.devices", "WaitAtBarrier": "jax barrier"}
_HELPERS = ("sync_global_devices", "process_allgather", "broadcast_one_to_all", "assert_equal")


class JaxFrames(FrameRules):
    def owns(self, frame: Frame) -> bool:
        return bool(_PACKAGE.search(frame.module or frame.file or ""))

    def call_of(self, site: Site, recorded: Call | None) -> Call | None:
        if recorded or not any(map(self.owns, (*site.python, *site.native))):
            return None
        for name in _functions_of(site.python, "jax/_src/distributed.py"):
            if name in ("initialize", "shutdown"):
                return Call(f"jax.distributed.{name}")
        for function, name in _SERVICE_CALLS.items():
            if function in site.names:
                return Call(name)
        operation = _OPERATION.search(site.names)
        if not operation or not _TO_OTHERS.search(site.names):
            return None
        return call_as_written(site.python, _OPERATIONS[operation[1]])


def call_as_written(python: Stack, operation: str) -> Call:
    """Return the function of multihost_utils that led to an operation, or else the operation."""
    names = _functions_of(python, "jax/experimental/multihost_utils.py")
    helpers = [name for name in names if name in _HELPERS]
    return Call(f"jax.{helpers[-1]}" if helpers else operation)


def _functions_of(python: Stack, file: str) -> list[str]:
    return [plain_name(frame) for frame in python if (frame.file or "").endswith(file)]
