"""Asking NVML for each GPU's state, and NCCL's RAS service for its report. Each has a deadline."""

import ipaddress
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import msgspec

from hangscope.model.capture import Gpu, Node, Process
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.recording.tables import Tables

from ...target.descriptors import memory_file

NVML_SECONDS = 4
RAS_PORT = "28028"
RAS_SECONDS, RAS_PEER_SECONDS = 5, 2  # for the whole report, and for RAS to wait for a process
MAX_REPORT_BYTES = 64 << 10


def read_devices(tables: Tables) -> None:
    """Only where a thread has stayed in a call to a GPU, so a healthy job is left alone."""
    node = tables.node
    waiting = [process for process in node.processes if _waits_for_device(process)]
    if any(_uses_cuda(node, process) for process in waiting):
        _read_gpus(tables)
    # Any process reports on the whole job, so one node is enough to ask.
    has_first_rank = any(p.role == "rank" and p.rank == 0 for p in node.processes)
    address = next(_ras_addresses(node), None) if waiting and has_first_rank else None
    if address:
        try:
            node.nccl_report = _ras_report(address)
        except OSError as error:
            tables.gap(f"no report from NCCL's RAS service: {error}", "Try `ncclras` on this node.")


def _waits_for_device(process: Process) -> bool:
    return any(t.call and is_device_call(t.call.name) and not t.changes for t in process.threads)


def _uses_cuda(node: Node, process: Process) -> bool:
    stacks = (node.stacks[t.stack] for t in process.threads if t.stack is not None)
    return any("/libcuda" in (frame.module or "") for stack in stacks for frame in stack)


def _read_gpus(tables: Tables) -> None:
    command = [sys.executable, "-P", "-m", f"{__package__}.nvml"]
    # No pipe, because a process that is stuck in the driver cannot be waited for.
    with open(memory_file("nvml"), "w+b") as output:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            failure = "it failed" if child.wait(NVML_SECONDS) else None
        except subprocess.TimeoutExpired:
            child.kill()
            failure = f"it gave no answer in {NVML_SECONDS} s"
        output.seek(0)
        for line in output.read().splitlines():
            if line.startswith(b"{"):
                tables.node.gpus.append(msgspec.json.decode(line, type=Gpu))
            elif failure:
                failure = line.decode(errors="replace")
    if failure:
        tables.gap(f"no state of the GPUs from NVML: {failure}", "Run nvidia-smi on this node.")


def _ras_addresses(node: Node) -> Iterator[tuple[str, int]]:
    """Where a rank of this job itself listens on the service's port. No other is contacted."""
    for process in node.processes:
        environment = {} if process.environment is None else node.environments[process.environment]
        wanted = environment.get("NCCL_RAS_ADDR", RAS_PORT).rpartition(":")[2]
        for file in process.files if process.role == "rank" else ():
            if file.tcp and file.tcp.state == "LISTEN" and file.tcp.local.endswith(f":{wanted}"):
                host = ipaddress.ip_address(file.tcp.local.rpartition(":")[0].strip("[]"))
                yield "localhost" if host.is_unspecified else str(host), int(wanted)


def _ras_report(address: tuple[str, int]) -> str:
    """As much as came in time. Raises OSError if that is nothing."""
    end, report = time.monotonic() + RAS_SECONDS, b""
    with socket.create_connection(address, RAS_SECONDS) as connection:
        connection.sendall(f"TIMEOUT {RAS_PEER_SECONDS}\nSTATUS\n".encode())
        while len(report) < MAX_REPORT_BYTES and (left := end - time.monotonic()) > 0:
            connection.settimeout(left)
            try:
                chunk = connection.recv(MAX_REPORT_BYTES - len(report))
            except TimeoutError:
                break
            if not chunk:
                break
            report += chunk
    if text := report.decode(errors="replace").removeprefix("OK\n"):
        return text
    raise OSError(f"no answer in {RAS_SECONDS} s")
