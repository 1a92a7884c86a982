"""Runs in the copy of a process's interpreter, under the rules of python/question.py.

It tells which of JAX's processes this is.
"""

import sys


def jax_process() -> "dict[str, int] | None":
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None or not state.coordinator_address:
        return None
    port = state.coordinator_address.rpartition(":")[2]
    return {"rank": state.process_id, "world_size": state.num_processes, "port": int(port)}
