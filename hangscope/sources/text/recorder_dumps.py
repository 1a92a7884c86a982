"""Reads the files that PyTorch's Flight Recorder writes, as JSON or as pickles."""

import re
from functools import partial
from pathlib import Path

from hangscope.model.capture import TorchState
from hangscope.model.flight_recorder import Dump, group_histories, groups_of, parse_dump
from hangscope.sources.saved_nodes import SavedNodes

MAX_DUMP_BYTES = 256 << 20
_PICKLED_DICT = re.compile(rb"\x80[\x02-\x05](\x95.{8})?\}", re.DOTALL)
_JSON_KEY = re.compile(rb'"(entries|pg_config|pg_status|nccl_comm_state|comm_lib_version)" *:')


def is_dump(start: bytes) -> bool:
    """Return whether a file that begins with these bytes is a dump."""
    is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and _JSON_KEY.search(start)
    return bool(is_json or _PICKLED_DICT.match(start))


def rank_of_dump(path: str) -> int | None:
    """Return the number that ends a file's name. PyTorch writes the rank nowhere else."""
    number = re.search(r"(?<![0-9])([0-9]{1,6})[^0-9]*$", Path(path).name)
    return int(number[1]) if number else None


def read_dump(data: bytes) -> Dump:
    """Read a dump. Raises ValueError, also for a pickle that refers to code."""
    if len(data) > MAX_DUMP_BYTES:
        raise ValueError(f"it is over {MAX_DUMP_BYTES >> 20} MiB")
    dump = parse_dump(data.removeprefix(b"\xef\xbb\xbf"))
    if not dump.entries and not dump.pg_config:
        raise ValueError("it holds no Flight Recorder entries")
    return dump


def add_dump(nodes: SavedNodes, dump: Dump, rank: int) -> None:
    process = nodes.process("", None, rank)
    tables = nodes.tables_of(process)
    groups = groups_of(dump)
    histories = group_histories(
        dump,
        groups,
        partial(tables.index, tables.node.communicators),
        partial(tables.index, tables.node.stacks),
    )
    default = groups.get("0")
    process.world_size = len(default.members) if default and default.members else None
    process.torch = TorchState(rank, process.world_size, tuple(histories.values()))
    process.name = process.name or "process"
