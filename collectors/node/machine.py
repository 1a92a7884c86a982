"""The node itself: CPU, kernel, OS, memory, interfaces and fabric devices."""

import glob
import ipaddress
import os
import platform
import socket
from collections.abc import Collection

import psutil
from msgspec.structs import replace

from hangscope.model.capture import Interface, Machine, Mount
from hangscope.model.proctext import mounts_holding, parse_fields
from hangscope.model.verbose import Attempt

from ..deadline import each_within
from ..target import procfs
from ..target.cgroup_memory import limited_cgroups

LOCAL_FILESYSTEMS = {"tmpfs", "ext4", "xfs", "btrfs", "overlay"}


def describe_machine(pid: int) -> Machine:
    """The node's hardware and system. The cgroup is that of the given process."""
    cpu = parse_fields(procfs.read("/proc/cpuinfo").partition("\n\n")[0])
    memory = psutil.virtual_memory()
    machine = Machine(
        architecture=platform.machine(),
        cpu_vendor=cpu.get("vendor_id") or cpu.get("CPU implementer", ""),
        cpu_model=cpu.get("model name") or cpu.get("CPU part", ""),
        cpus=os.cpu_count() or 0,
        kernel=platform.release(),
        memory_bytes=memory.total,
        memory_available_bytes=memory.available,
        ptrace_scope=_number("/proc/sys/kernel/yama/ptrace_scope"),
        interfaces=_interfaces(),
        fabric_devices=_fabric_devices(),
    )
    with Attempt("read the name of the OS", OSError):
        machine.os = platform.freedesktop_os_release()["PRETTY_NAME"]
    _add_cgroup_memory(machine, pid)
    return machine


def mounts_in_use(pid: int, paths: Collection[str]) -> list[Mount]:
    """With the free space of the local ones. Asking a remote one could hang."""

    def with_space(mount: Mount) -> Mount:
        usage = os.statvfs(f"/proc/{pid}/root{mount.point}")
        if usage.f_flag & os.ST_RDONLY:
            return mount
        free, total = usage.f_bavail * usage.f_frsize, usage.f_blocks * usage.f_frsize
        return replace(mount, free_bytes=free, total_bytes=total)

    mounts = mounts_holding(procfs.read(f"/proc/{pid}/mounts"), paths)
    local = each_within(1, with_space, (m for m in mounts if m.filesystem in LOCAL_FILESYSTEMS))
    return [found if isinstance(found := local.get(m), Mount) else m for m in mounts]


def _number(path: str) -> int | None:
    text = procfs.read(path).strip()
    return int(text) if text.isdigit() else None


def _interfaces() -> list[Interface]:
    stats = psutil.net_if_stats()
    interfaces = []
    for name, addresses in sorted(psutil.net_if_addrs().items()):
        usable = tuple(
            f"{found.address}/{int(ipaddress.ip_address(found.netmask)).bit_count()}"
            for found in addresses
            if found.family in (socket.AF_INET, socket.AF_INET6)
            and found.netmask
            and "%" not in found.address
        )
        if usable and name in stats:
            interfaces.append(Interface(name, usable, stats[name].isup, stats[name].mtu))
    return interfaces


def _fabric_devices() -> list[str]:
    devices = [os.path.basename(path) for path in glob.glob("/sys/class/cxi/*")]
    for port in glob.glob("/sys/class/infiniband/*/ports/*"):
        facts = (procfs.read(f"{port}/{name}").strip() for name in ("link_layer", "state", "rate"))
        device, _, number = port.split("/")[-3:]
        devices.append(f"{device}:{number} {' '.join(facts)}")
    return sorted(devices)


def _add_cgroup_memory(machine: Machine, pid: int) -> None:
    """From the nearest cgroup with a limit, which Slurm sets above the task's own."""
    for cgroup in limited_cgroups(pid)[:1]:
        machine.cgroup_memory_limit, machine.cgroup_memory_bytes = cgroup.limit, cgroup.used()
        machine.oom_kills = cgroup.oom_kills()
