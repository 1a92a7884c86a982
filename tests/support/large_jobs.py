"""Simulated jobs of any size, multiplied from the captures of real jobs of three ranks.

Ranks differ as real ones do: in their ids, CPUs, counters, ports and variables, and in where a
sample caught them. So folding them is no easier than it would be on a cluster.
"""

import random

from msgspec.structs import replace

from hangscope.model.capture import Call, Communicator, MpiState, Operation, Variables
from support.halo import nearer_to_bad_rank
from support.simulation import hosts_for, simulated_nodes, with_main_thread

# Each shape, and the case of faults.c that it is multiplied from.
SHAPES = {
    "gather": "root_stuck_in_gather",
    "ring": "send_cycle",
    "halo": "halo_with_a_bad_rank",
    "rows": "halo_with_a_bad_rank",
}
ROW = 256  # ranks of one row's communicator
VARIABLES = ("step", "first_cell", "residual")
STACK_VARIANTS = 4


def multiplied(real, shape, size):
    return replace(header(real, size), nodes=list(multiplied_nodes(real, shape, size)))


def header(real, size):
    """The capture without its nodes."""
    return replace(real, job=replace(real.job, hosts=hosts_for(size)), nodes=[])


def multiplied_nodes(real, shape, size):
    """Rank 1 copies itself in the real capture, and all the rest copy rank 0."""
    (node,) = real.nodes
    ranks = {process.rank: process for process in node.processes if process.role == "rank"}
    stacks = _variants(node.stacks, ranks[0].threads[0].stack)
    scopes = [replace(scope, names=(*scope.names, *VARIABLES)) for scope in node.scopes]
    model = replace(real, nodes=[replace(node, stacks=[*node.stacks, *stacks], scopes=scopes)])
    rng = random.Random(1)

    def rank_of(rank):
        return ranks[1 if rank == 1 and shape != "rows" else 0]

    for copy in simulated_nodes(model, size, rank_of, hosts_for(size)):
        copy.communicators, copy.mpi_states = [*copy.communicators], []
        for at, process in enumerate(copy.processes):
            library = node.mpi_states[process.mpi_state] if node.mpi_states else MpiState()
            call, library = _call_in(shape, process, library, copy)
            process = with_main_thread(process, call=call)
            copy.processes[at] = _individual(process, at, len(node.stacks), rng)
            copy.processes[at].mpi_state = _index(copy.mpi_states, library)
        yield copy


def expected(shape, size):
    """The signature of a multiplied job, and its culprits."""
    return {
        "gather": ("root-stuck-in-gather", [1]),
        "ring": ("send-cycle", list(range(size))),
        "halo": ("message-never-sent", [1]),
        "rows": ("collective-mismatch", [ROW]),
    }[shape]


def _call_in(shape, process, library, node):
    """A rank's call, and what its library holds."""
    rank, size, call = process.rank, process.world_size, process.threads[0].call
    if shape == "ring":
        send = replace(call.operations[0], peer=(rank + 1) % size)
        arrived = (replace(send, peer=(rank - 1) % size),)
        return replace(call, operations=(send,)), replace(library, arrived=arrived, posted=(send,))
    if shape == "halo" and rank != 1:
        receives = tuple(Operation("recv", p, 1, None, 0) for p in nearer_to_bad_rank(rank, size))
        library = replace(library, posted=receives, collective_messages=())
        return replace(call, operations=receives), library
    if shape == "rows":
        return _call_in_rows(rank, size, node), replace(library, posted=(), collective_messages=())
    return (replace(call, awaits=None) if rank == 1 else call), library


def _call_in_rows(rank, size, node):
    """Each row waits for its first rank's broadcast. Those disagree among themselves."""
    first = rank - rank % ROW
    if rank != first:
        row = Communicator(f"{first}-{min(first + ROW, size) - 1}", 3)
        return Call("MPI_Bcast", _index(node.communicators, row), root=first, size=8)
    leaders = Communicator(",".join(map(str, range(0, size, ROW))), 4)
    on = _index(node.communicators, leaders)
    return Call("MPI_Barrier", on) if rank == ROW else Call("MPI_Allreduce", on, size=8)


def _individual(process, at, first_variant, rng):
    main, rank = process.threads[0], process.rank
    own = ("7", str(4096 * rank + rank % 3), repr(rng.random()))
    main.variables = tuple(Variables(held.scope, held.values + own) for held in main.variables)
    main.total_cpu_ms += rng.randrange(100_000)
    main.wakeups += rng.randrange(200) if main.wakeups else 0
    if rank != 1:
        main.stack = first_variant + rng.randrange(STACK_VARIANTS)
    process.affinity, process.total_io_bytes = str(at), rng.randrange(1 << 24)
    process.files = [
        replace(file, tcp=replace(file.tcp, local=f"127.0.0.1:{rng.randrange(32768, 61000)}"))
        if file.tcp
        else file
        for file in process.files
    ]
    return process


def _variants(stacks, index):
    """One stack, caught at several instructions."""
    innermost, *rest = stacks[index]
    offsets = (innermost.offset + step for step in range(STACK_VARIANTS))
    return [(replace(innermost, offset=offset), *rest) for offset in offsets]


def _index(table, entry):
    """Only the last few entries can be the same."""
    for at in range(max(0, len(table) - 3), len(table)):
        if table[at] == entry:
            return at
    table.append(entry)
    return len(table) - 1
