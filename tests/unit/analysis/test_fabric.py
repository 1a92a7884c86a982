"""When RDMA traffic on a node is a doubt. The counters and the jobs are simulated."""

import pytest
from msgspec.structs import replace

from hangscope.analysis.diagnose import diagnose_capture
from hangscope.analysis.rules.signatures import load_signatures
from hangscope.collectors.node import fabric
from hangscope.model.capture import Call, File, MpiState, Operation, Share, Socket, Window
from support.simulation import job_in_calls

SIGNATURES = load_signatures(())
BARRIER = Call("MPI_Barrier", 0)
LUSTRE = 40_000  # packets in the window


def recv(size):
    return Call("MPI_Recv", 0, operations=(Operation("recv", 1, 7, size, 0),))


def job(first=None, packets=LUSTRE, watched=True, device="/dev/infiniband/uverbs0", **changes):
    """Rank 0 waits for rank 1, which is in a barrier."""
    proofs = {name: changes.pop(name, True) for name in ("stayed_in_call", "seen_waiting")}
    capture = job_in_calls([first or recv(8), BARRIER], **proofs)
    (node,) = capture.nodes
    capture.window = node.window = changes.pop("window", 2.0)
    node.fabric_packets, node.fabric_watched = packets, watched
    node.mpi_states = [MpiState(), MpiState(**changes)]
    for process in node.processes:
        process.mpi_state = process.rank
        process.files = [File(9, "device", device)]
        process.file_count = 1
    return capture


def verdict(capture):
    return diagnose_capture(capture, SIGNATURES).verdict


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"first": Call("MPI_Allreduce", 0, size=8)},
        {"first": Call("MPI_Finalize")},
        {"first": Call("MPI_Gather", 0, root=0, size=4, receives=(Share(0, 1, 4),))},
        {"posted": (Operation("send", 0, 3, 4096, 0),)},
        {"device": "/dev/null", "stayed_in_call": False, "packets": 1 << 30},
        {"device": "/dev/null", "watched": False, "packets": 0},
    ],
    ids=str,
)
def test_traffic_that_cannot_be_the_jobs_is_no_doubt(changes):
    assert verdict(job(**changes)) == "hung"


@pytest.mark.parametrize(
    "changes",
    [
        {"stayed_in_call": False},
        {"seen_waiting": None},
        {"window": 0.5},
        {"packets": 5_000_000},
        {"first": recv(1 << 30)},
        {"first": recv(None)},
        {"first": Call("MPI_Gatherv", 0, root=0, size=4)},
        {"first": Call("MPI_Allreduce", 0, size=1 << 30)},
        {"posted": (Operation("send", 0, 3, 1 << 30, 0),)},
        {"posted": (Operation("send"),)},
        {"windows": (Window(),)},
        {"watched": False, "packets": 0},
        {"watched": False, "packets": 0, "device": "/dev/cxi0"},
        {"device": "/dev/some-new-adapter", "stayed_in_call": False},
        {"watched": None, "device": "/dev/null"},
    ],
    ids=str,
)
def test_data_that_could_be_on_its_way_is_a_doubt(changes):
    assert verdict(job(**changes)) == "stalled"


def test_a_connection_that_was_not_counted_is_not_silent():
    capture, tcp = job(packets=0), Socket("10.0.0.1:1", "10.0.0.2:2", "ESTABLISHED")
    assert verdict(capture) == "hung"
    for process in capture.nodes[0].processes:
        process.files.append(File(5, "socket", "socket:[1]", tcp=replace(tcp, uncounted=True)))
    assert verdict(capture) == "stalled"


@pytest.mark.parametrize(
    ("path", "before", "after", "traffic"),
    [
        ("infiniband/mlx5_0/ports/1/counters/port_rcv_packets", "5", "25", (20, True)),
        ("infiniband/rdmap0s6/ports/1/hw_counters/tx_pkts", "5", "5", (0, True)),
        ("infiniband/old/ports/1/counters/port_xmit_packets", *[str(2**32 - 1)] * 2, (0, False)),
        ("infiniband/new/ports/1/hw_counters/other", "5", "5", (0, False)),
        ("cxi/cxi0/device/telemetry/hni_sts_tx_ok_octets", "0@1.5", "4096@3.5", (4, True)),
        ("cxi/cxi0/device/telemetry/hni_sts_tx_ok_octets", "0@1.5", "0@1.5", (0, False)),
    ],
)
def test_each_vendors_counters(path, before, after, traffic, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True)
    readings = []
    for text in (before, after):
        (tmp_path / path).write_text(f"{text}\n")
        readings.append(fabric.read_counters(str(tmp_path)))
    assert fabric.traffic_between(*readings) == traffic
