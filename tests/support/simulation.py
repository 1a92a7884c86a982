"""The one simulator of captures, for what no real job here can give: any size and any calls.

`simulate` copies the ranks of a model capture. The model is a real capture, or an invented one.
"""

import random

from msgspec.structs import replace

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

RANKS_A_NODE = 128
LIBMPI = "/usr/lib/x86_64-linux-gnu/libmpi.so.40"
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
LINES = {"MPI_Gather": 41, "MPI_Finalize": 58, "MPI_Recv": 30, "MPI_Init": 7}
# The invented stacks that are in no call.
IN_READ, IN_MAIN, IN_EVENT_LOOP = range(len(LINES), len(LINES) + 3)


def simulate(model, size, rank_of, hosts=None):
    """`rank_of(rank)` gives the process that a rank copies, with pids and sockets of its own."""
    hosts = hosts or hosts_for(size)
    nodes = list(simulated_nodes(model, size, rank_of, hosts))
    return replace(model, job=replace(model.job, hosts=list(hosts)), nodes=nodes)


def hosts_for(size):
    return [f"node{1 + at}" for at in range(-(-size // RANKS_A_NODE))]


def simulated_nodes(model, size, rank_of, hosts):
    share, rng = -(-size // len(hosts)), random.Random(0)
    world = [Communicator(f"0-{size - 1}", 0, "MPI_COMM_WORLD")]
    for at, host in enumerate(hosts):
        ranks = range(at * share, min(size, (at + 1) * share))
        processes = [
            _copy(rank_of(rank), rank, size, 1000 + 4 * (rank - ranks.start), rng) for rank in ranks
        ]
        yield replace(model.nodes[0], host=host, processes=processes, communicators=world)


def _copy(model, rank, size, pid, rng):
    threads = [replace(thread, tid=pid + at) for at, thread in enumerate(model.threads)]
    threads[0].cpu_ms += rng.randrange(20) if threads[0].cpu_ms else 0
    inode = 70000 + 40 * rank
    files = [
        replace(file, target=f"{file.kind}:[{inode + file.fd}]")
        if file.kind in ("pipe", "socket")
        else file
        for file in model.files
    ]
    sizes = {"world_size": size, "library_size": model.library_size and size}
    return replace(model, pid=pid, rank=rank, threads=threads, files=files, **sizes)


def with_main_thread(process, **changes):
    return replace(process, threads=[replace(process.threads[0], **changes), *process.threads[1:]])


def job_in_calls(calls, hosts=("node1",), user="alice", log="", **of_threads):
    """An invented job with a rank in each of the calls. A rank with no call computes."""
    model = _invented_model(user, log)

    def rank_of(rank):
        call = calls[rank]
        stack = list(LINES).index(call.name) if call and call.name in LINES else IN_MAIN
        return with_main_thread(model.nodes[0].processes[0], call=call, stack=stack, **of_threads)

    capture = simulate(model, len(calls), rank_of, hosts)
    for at, node in enumerate(capture.nodes):
        addresses = (f"{address_of(at)}/16", f"2001:db8::{at + 1:x}/64")
        interfaces = [Interface("ib0", addresses), Interface("lo", ("127.0.0.1/8",))]
        node.machine = replace(node.machine, interfaces=interfaces, mounts=[*node.machine.mounts])
        node.stacks, node.environments = [*node.stacks], [dict(node.environments[0])]
        node.limits, node.gaps, node.lock_waits = [], [], []
    return capture


def simulated_job(case="gather", ranks=4, hosts=("node1", "node2"), user="alice", log=""):
    """An invented hang: `gather`, `ring`, `firewall`, `dead-mount` or `sysfs`."""
    calls = [Call("MPI_Gather", 0, root=0), *[Call("MPI_Finalize")] * (ranks - 1)]
    if case == "ring":
        receives = (Operation("recv", (rank + 1) % ranks, 7, 8, 0) for rank in range(ranks))
        calls = [Call("MPI_Recv", 0, operations=(receive,)) for receive in receives]
    elif case == "firewall":
        calls = [Call("MPI_Init")] * ranks
    capture = job_in_calls(calls, hosts, user, log)
    for at, node in enumerate(capture.nodes):
        if case == "sysfs":
            node.processes = [_launcher_that_reads_cpulist()]
        for process in node.processes:
            if case == "firewall" and at:
                ends = f"{address_of(at)}:{40000 + process.pid}", f"{address_of(0)}:21000"
                tcp = Socket(*ends, "SYN_SENT", lasting=True)
                process.files.append(File(6, "socket", f"socket:[{process.rank}]", tcp=tcp))
            elif case == "dead-mount" and process.rank == 1:
                reading = Thread(process.pid, "solver", "D", "nfs_wait", Syscall("read", (5,)))
                process.threads[0] = replace(reading, stack=IN_READ, samples=9)
    return capture


def address_of(node):
    return f"10.77.{(node + 1) >> 8}.{(node + 1) & 255}"


def _launcher_that_reads_cpulist():
    topology = File(5, "file", "/sys/devices/system/node/node1/cpulist")
    spinning = Thread(9, state="R", stack=IN_READ, samples=9, samples_running=9, cpu_ms=1990)
    return Process(9, 1, "mpiexec", "launcher", threads=[spinning], files=[topology])


def _invented_model(user, log):
    home = f"/home/{user}"
    program, source = f"{home}/fusion-run/solver", f"{home}/fusion-run/solver.c"
    output = f"{home}/slurm-4711.out"
    process = Process(1, 1, "solver", "rank", 0, "job", command=(program, "-v"))
    process.executable, process.environment, process.caught_signals = program, 0, 0
    process.library = Library("Open MPI", "4.1.4", LIBMPI, ("pml_ucx",))
    process.threads = [
        Thread(1, "solver", "R", samples=9, samples_running=9, cpu_ms=1970, seen_waiting=True),
        Thread(2, "async", "S", "ep_poll", Syscall("epoll_wait", (3,)), stack=IN_EVENT_LOOP),
    ]
    process.files = [
        File(0, "device", "/dev/null"),
        File(1, "file", output, True),
        File(3, "epoll", "anon_inode:[eventpoll]"),
        File(4, "pipe", "pipe:[1]"),
        File(5, "file", "/lustre/fusion/plasma_shot9.h5"),
    ]
    machine = Machine("x86_64", "GenuineIntel", "Xeon 8480", 128, "5.14.0", "Rocky Linux 9.4")
    machine.mounts = [Mount("/lustre/fusion", "nfs", "filer7:/export/fusion")]
    node = Node("", 2.0, machine=machine, processes=[process], shared_activity=[])
    node.environments = [{"UCX_TLS": "rc,sm", "LD_LIBRARY_PATH": f"{home}/lib:/usr/lib"}]
    node.stacks = [
        (Frame(f"P{call}", module=LIBMPI, offset=1), Frame("main", source, line, program, line))
        for call, line in LINES.items()
    ]
    node.stacks.append((Frame("read", module=LIBC), Frame("load", source, 12, program, 12)))
    node.stacks.append((Frame("main", source, 20, program, 20),))
    node.stacks.append((Frame("epoll_wait", module=LIBC), Frame("progress_engine", module=LIBMPI)))
    job = Job("4711", "solver", "Slurm", user, "chem0042", "RUNNING", outputs=[output])
    return Capture(job, "2026-01-05T11:30:00+00:00", 2.0, [node], logs=[Log(output, len(log), log)])
