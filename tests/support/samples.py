"""Simulated captures, for what no real job here can give: any size, and any text in any field."""

import zipfile

import msgspec

from hangscope import diagnose
from hangscope.bundle.write import write_bundle
from hangscope.model.capture import (
    Call,
    Capture,
    Communicator,
    File,
    Frame,
    Interface,
    Job,
    Library,
    Log,
    Machine,
    Mount,
    Node,
    Operation,
    Process,
    Socket,
    Syscall,
    Thread,
)
from hangscope.reports.bundle_renderings import renderings
from support.tools import TESTS

REAL_BUNDLE = TESTS / "data/format-1.zip"  # not simulated: see scripts/make-sample-bundle
LIBMPI = "/usr/lib/x86_64-linux-gnu/libmpi.so.40"
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
CALLS = {"MPI_Gather": 41, "MPI_Finalize": 58, "MPI_Recv": 30, "MPI_Init": 7}


def address_of(node):
    return f"10.77.{(node + 1) >> 8}.{(node + 1) & 255}"


def simulated_job(case="gather", ranks=4, hosts=("node1", "node2"), user="alice", log=""):
    """`gather`, `ring`, `firewall`, `dead-mount` or `sysfs`."""
    home, share = f"/home/{user}", -(-ranks // len(hosts))
    nodes = [
        _node(case, at, host, home, range(at * share, min(ranks, (at + 1) * share)), ranks)
        for at, host in enumerate(hosts)
    ]
    output = f"{home}/slurm-4711.out"
    job = Job("4711", "solver", "Slurm", user, "chem0042", "RUNNING", list(hosts), outputs=[output])
    logs = [Log(output, len(log), log)]
    return Capture(job, "2026-01-05T11:30:00+00:00", 2.0, nodes, logs=logs)


def _node(case, at, host, home, ranks, size):
    program, source = f"{home}/fusion-run/solver", f"{home}/fusion-run/solver.c"
    addresses = (f"{address_of(at)}/16", f"2001:db8::{at + 1:x}/64")
    machine = Machine("x86_64", "GenuineIntel", "Xeon 8480", 128, "5.14.0", "Rocky Linux 9.4")
    machine.interfaces = [Interface("ib0", addresses), Interface("lo", ("127.0.0.1/8",))]
    machine.mounts = [Mount("/lustre/fusion", "nfs", "filer7:/export/fusion")]
    node = Node(host, 2.0, machine=machine, shared_activity=[])
    node.communicators = [Communicator(f"0-{size - 1}", 0, "MPI_COMM_WORLD")]
    node.environments = [{"UCX_TLS": "rc,sm", "LD_LIBRARY_PATH": f"{home}/lib:/usr/lib"}]
    node.stacks = [
        (Frame(f"P{call}", module=LIBMPI, offset=1), Frame("main", source, line, program, line))
        for call, line in CALLS.items()
    ]
    node.stacks.append((Frame("read", module=LIBC), Frame("load", source, 12, program, 12)))
    if case == "sysfs":
        topology = File(5, "file", "/sys/devices/system/node/node1/cpulist")
        spinning = Thread(9, state="R", stack=4, samples=9, samples_running=9, cpu_ms=1990)
        node.processes = [
            Process(9, 1, "mpiexec", "launcher", threads=[spinning], files=[topology])
        ]
        return node
    for rank in ranks:
        pid = 1000 + 2 * (rank - ranks.start)
        process = Process(pid, 1, "solver", "rank", rank, "job", size, command=(program, "-v"))
        process.executable, process.environment = program, 0
        process.library = Library("Open MPI", "4.1.4", LIBMPI, ("pml_ucx",))
        helper = Thread(pid + 1, "async", "S", "ep_poll", Syscall("epoll_wait", (3,)))
        process.threads = [_main_thread(case, pid, rank, size), helper]
        process.files = [
            File(0, "device", "/dev/null"),
            File(1, "file", f"{home}/slurm-4711.out", True),
            File(3, "epoll", "anon_inode:[eventpoll]"),
            File(4, "pipe", f"pipe:[{70000 + 7 * rank}]"),
            File(5, "file", "/lustre/fusion/plasma_shot9.h5"),
        ]
        if case == "firewall" and at:
            ends = f"{address_of(at)}:{40000 + pid}", f"{address_of(0)}:21000"
            tcp = Socket(*ends, "SYN_SENT", lasting=True)
            process.files.append(File(6, "socket", f"socket:[{rank}]", tcp=tcp))
        node.processes.append(process)
    return node


def _main_thread(case, pid, rank, size):
    if case == "dead-mount" and rank == 1:
        return Thread(pid, "solver", "D", "nfs_wait", Syscall("read", (5,)), stack=4, samples=9)
    call = Call("MPI_Finalize")
    if case == "ring":
        call = Call("MPI_Recv", 0, operations=(Operation("recv", (rank + 1) % size, 7, 8, 0),))
    elif case == "firewall":
        call = Call("MPI_Init")
    elif rank == 0:
        call = Call("MPI_Gather", 0, root=0)
    stack = list(CALLS).index(call.name)
    return Thread(
        pid, "solver", "R", stack=stack, call=call, samples=9, samples_running=9, cpu_ms=1990
    )


def with_text_everywhere(capture, text):
    """The text is appended to every name, path and log."""
    fixed = {"role", "kind", "lock", "members", "peer", "tag", "state"}

    def visit(value):
        if isinstance(value, dict):
            return {k: v if k in fixed else visit(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [visit(item) for item in value]
        is_call = isinstance(value, str) and "MPI_" in value
        return value + text if isinstance(value, str) and not is_call else value

    return msgspec.convert(visit(msgspec.to_builtins(capture)), Capture)


def bundle_of(capture, folder, name="job.zip"):
    return write_bundle(capture, renderings(capture, diagnose(capture)), folder / name)


def members_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def findings_of(diagnosis):
    return diagnosis.verdict, [(f.signature, f.confidence, f.culprits) for f in diagnosis.findings]
