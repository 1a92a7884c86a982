"""Asks NVML for each GPU's state, and NCCL's RAS service for its report. Each has a deadline."""

import ipaddress
import socket
import subprocess
import time
from collections.abc import Iterator

import msgspec

from hangscope.model.capture import Gpu, Node, Process
from hangscope.model.frames.device_calls import is_device_call
from hangscope.model.recording.tables import Tables
from hangscope.model.verbose import Attempt

from ...own_programs import start_module
from ...target.descriptors import memory_file

NVML_SECONDS = 4
RAS_PORT = "28028"
RAS_PEER_SECONDS = 1  # for RAS to wait for a silent neighbour. For any other it waits 5 s more
RAS_SECONDS = RAS_PEER_SECONDS + 6
RAS_CONNECTIONS = 8
MAX_REPORT_BYTES = 64 << 10


def read_devices(tables: Tables) -> None:
    """Ask both services, but only if a thread has stayed in a call to a GPU."""
    node = tables.node
    waiting = [process for process in node.processes if _waits_for_device(process)]
    if any(_uses_cuda(node, process) for process in waiting):
        _read_gpus(tables)
    # Any process reports on the whole job, so one node is enough to ask.
    has_first_rank = any(p.role == "rank" and p.rank == 0 for p in node.processes)
    address = next(_ras_addresses(node), None) if waiting and has_first_rank else None
    if address:
        try:
            node.nccl_report = _ras_report(node, address)
        except OSError as error:
            tables.gap(f"no report from NCCL's RAS service: {error}", "Try `ncclras` on this node.")


def _waits_for_device(process: Process) -> bool:
    return any(t.call and is_device_call(t.call.name) and not t.changes for t in process.threads)


def _uses_cuda(node: Node, process: Process) -> bool:
    stacks = (node.stacks[t.stack] for t in process.threads if t.stack is not None)
    return any("/libcuda" in (frame.module or "") for stack in stacks for frame in stack)


def _read_gpus(tables: Tables) -> None:
    # No pipe, because a process that is stuck in the driver cannot be waited for.
    with open(memory_file("nvml"), "w+b") as output:
        child = start_module(f"{__package__}.nvml", output)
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
    elif not tables.node.gpus:
        remedy = "Slurm hides GPUs from hangscope's job step. Run nvidia-smi inside the job."
        tables.gap("no state of the GPUs: NVML shows none to the collector", remedy)


def _ras_addresses(node: Node) -> Iterator[tuple[str, int]]:
    """Yield the addresses at which a rank of this job listens on the service's port."""
    for process in node.processes:
        environment = {} if process.environment is None else node.environments[process.environment]
        wanted = environment.get("NCCL_RAS_ADDR", RAS_PORT).rpartition(":")[2]
        for file in process.files if process.role == "rank" else ():
            if file.tcp and file.tcp.state == "LISTEN" and file.tcp.local.endswith(f":{wanted}"):
                host = ipaddress.ip_address(file.tcp.local.rpartition(":")[0].strip("[]"))
                yield "localhost" if host.is_unspecified else str(host), int(wanted)


def _ras_report(node: Node, address: tuple[str, int]) -> str:
    """Return as much of the report as came in time. Raises OSError if that is nothing."""
    end = time.monotonic() + RAS_SECONDS
    # Jobs on one node share the port, and the kernel gives each connection to any one of them.
    for _ in range(RAS_CONNECTIONS):
        with socket.create_connection(address, max(0.1, end - time.monotonic())) as connection:
            connection.sendall(f"TIMEOUT {RAS_PEER_SECONDS}\n".encode())
            connection.recv(len("OK\n"))
            if _is_with_a_rank(node, connection):
                connection.sendall(b"STATUS\n")
                return _read_until(connection, end)
    raise OSError("another job answers on its port")


def _is_with_a_rank(node: Node, connection: socket.socket) -> bool:
    import psutil  # which few captures need

    port = connection.getsockname()[1]
    for process in (process for process in node.processes if process.role == "rank"):
        with Attempt(f"list the connections of pid {process.pid}", psutil.Error):
            connections = psutil.Process(process.pid).net_connections("tcp")
            if any(found.raddr and found.raddr.port == port for found in connections):
                return True
    return False


def _read_until(connection: socket.socket, end: float) -> str:
    report = b""
    while len(report) < MAX_REPORT_BYTES and (left := end - time.monotonic()) > 0:
        connection.settimeout(left)
        try:
            chunk = connection.recv(MAX_REPORT_BYTES - len(report))
        except TimeoutError:
            break
        if not chunk:
            break
        report += chunk
    if not report:
        raise OSError(f"no answer in {RAS_SECONDS} s")
    return report.decode(errors="replace")
