"""Runs in the copy of a rank's interpreter, after python/question.py and under the same rules."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..python.question import is_in, stacks

C10D = "torch.distributed.distributed_c10d"
C10D_FILE = "/torch/distributed/distributed_c10d.py"
ROOTED = ("broadcast", "reduce", "gather", "scatter")
MESSAGES = {"isend": ("send", "group_dst"), "irecv": ("recv", "group_src")}


def distributed() -> "dict[str, Any] | None":
    """Return the process's rank and groups, or None if it has not joined torch.distributed."""
    world = getattr(sys.modules.get(C10D), "_world", None)
    if world is None:
        return None
    environment = sys.modules["os"].environ
    answer = {"port": environment.get("MASTER_PORT", "")}
    default = world.default_pg
    if default is None:
        place = _place_in_rendezvous(environment)
        return answer | place if place else None
    return answer | {
        "rank": default.rank(),
        "world_size": default.size(),
        "groups": [_group(world, group) for group in world.pg_names],
        "uses_graphs": _uses_graphs(),
    }


def _uses_graphs() -> bool:
    capture = getattr(sys.modules.get("torch.cuda.graphs"), "graph", None)
    has_captured = getattr(capture, "default_capture_stream", None) is not None
    return has_captured or "torch._inductor.cudagraph_trees" in sys.modules


def _place_in_rendezvous(environment: "dict[str, str]") -> "dict[str, Any] | None":
    frames = (frame for frames in stacks().values() for frame in frames)
    frame = next((f for f in frames if is_in(f, C10D_FILE, "init_process_group")), None)
    if not frame:
        return None
    place = {}
    for name in ("rank", "world_size"):
        given = frame.f_locals.get(name, -1)
        place[name] = given if given >= 0 else int(environment.get(name.upper(), -1))
    return place if min(place.values()) >= 0 else None


def _group(world: "Any", group: "Any") -> "dict[str, Any]":
    members = list(world.pg_group_ranks[group])
    backend = str(world.pg_backend_config.get(group) or world.pg_map[group][0])
    # A long list is slow to print in the emulator.
    step = members[1] - members[0] if len(members) > 1 else 1
    spaced = members[0], members[-1] + step, step
    return {
        "name": world.pg_names[group],
        "description": getattr(group, "group_desc", ""),
        "backend": backend,
        "gloo": _gloo_backend(group),
        "issued": _issued_to_nccl(group) if "nccl" in backend else None,
    } | ({"spaced": spaced} if members == list(range(*spaced)) else {"members": members})


def _issued_to_nccl(group: "Any") -> "int | None":
    """Return the backend's own count of collectives, which needs no Flight Recorder."""
    major, minor = str(sys.modules["torch"].__version__).split(".")[:2]
    if (int(major), int(minor)) < (2, 6):  # which counted batches of messages too
        return None
    for device in group._device_types:
        if device.type == "cuda":
            try:
                return int(group._get_backend(device)._get_sequence_number_for_group())
            except (AttributeError, RuntimeError):  # a backend that keeps no count
                return None
    return None


_kept: "list[object]" = []  # so that the addresses stay good


def _gloo_backend(group: "Any") -> "int | None":
    for device in group._device_types:
        if device.type == "cpu":
            _kept.append(group._get_backend(device))
            return id(_kept[-1]) if type(_kept[-1]).__name__ == "ProcessGroupGloo" else None
    return None


def calls() -> "dict[int, dict[str, Any]]":
    """Return the arguments of the torch.distributed function that each thread is in, by ident."""
    world = sys.modules[C10D]._world
    found = ((ident, _call_of(world, frames)) for ident, frames in stacks().items())
    return {ident: call for ident, call in found if call}


def _call_of(world: "Any", frames: "list[FrameType]") -> "dict[str, Any] | None":
    frame = frames[0] if frames else None
    if not frame or not frame.f_code.co_filename.endswith(C10D_FILE):
        return None
    if "group" not in frame.f_code.co_varnames[: frame.f_code.co_argcount]:
        return None
    group = frame.f_locals.get("group")
    name = world.pg_names.get(world.default_pg if group is None else group)
    if name is None:
        return None
    function = frame.f_code.co_name
    if function in MESSAGES:
        kind, peer = MESSAGES[function]
        return {"group": name, "kind": kind, "peer": frame.f_locals.get(peer)}
    options = frame.f_locals.get("opts") if function in ROOTED else None
    return {"group": name, "root": getattr(options, "rootRank", None)}


def _dump(function: str) -> bytes:
    dump = getattr(sys.modules["torch._C._distributed_c10d"], function, None)
    return dump() if dump else b""


def gloo_recorder() -> bytes:
    return _dump("_dump_fr_trace")


def nccl_recorder() -> bytes:
    return _dump("_dump_nccl_trace")
