"""A node's hardware and system."""

from hangscope.model.capture.base import Record, Value
from hangscope.model.privacy import (
    Address,
    DataPath,
    Dropped,
    Name,
    Public,
)


class Gpu(Value, frozen=True):
    index: int
    name: Public = ""
    busy_percent: int | None = None
    pids: tuple[int, ...] = ()  # that compute on it
    fault: Public | None = None


class Mount(Value, frozen=True):
    point: DataPath
    filesystem: Public
    source: Dropped = ""
    free_bytes: int | None = None
    total_bytes: int | None = None


class Interface(Value, frozen=True):
    name: Name
    addresses: tuple[Address, ...] = ()  # with prefix lengths
    up: bool = True
    mtu: int = 0


class Machine(Record):
    architecture: Public = ""
    cpu_vendor: Public = ""
    cpu_model: Public = ""
    cpus: int = 0
    kernel: Public = ""
    os: Public = ""
    memory_bytes: int = 0
    memory_available_bytes: int = 0
    cgroup_memory_bytes: int | None = None
    cgroup_memory_limit: int | None = None
    oom_kills: int | None = None  # in the job's cgroup
    ptrace_scope: int | None = None
    has_watchpoints: bool | None = None  # whether the kernel lends a debug register
    interfaces: list[Interface] = []
    fabric_devices: list[Name] = []
    mounts: list[Mount] = []
