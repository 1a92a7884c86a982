"""Large simulated captures, multiplied from a real one of three ranks on one node."""

import random
import re

from msgspec.structs import replace

from hangscope.model.capture import Communicator, Operation

RANKS_A_NODE = 128
# Each shape, and the case of faults.c that it is multiplied from.
SHAPES = {"gather": "root_stuck_in_gather", "ring": "send_cycle", "halo": "halo_with_a_bad_rank"}


def expected(shape, size):
    """The signature and its culprits."""
    if shape == "halo":
        return "message-never-sent", [1]
    return ("root-stuck-in-gather", [1]) if shape == "gather" else ("send-cycle", list(range(size)))


def multiplied(real, shape, size):
    """Rank 1 copies the real rank 1, and all the others the real rank 0, each with its own pids,
    sockets and counters."""
    (node,) = real.nodes
    models = {process.rank: process for process in node.processes if process.role == "rank"}
    world = [Communicator(f"0-{size - 1}", 0, "MPI_COMM_WORLD")]
    rng, nodes = random.Random(0), []
    for first in range(0, size, RANKS_A_NODE):
        pid, inode = rng.randrange(1000, 4_000_000), rng.randrange(10**8)
        processes = [
            _copy(models[int(rank == 1)], shape, rank, size, pid + 3 * at, inode + 40 * at, rng)
            for at, rank in enumerate(range(first, min(size, first + RANKS_A_NODE)))
        ]
        nodes.append(
            replace(node, host=f"node{len(nodes) + 1}", processes=processes, communicators=world)
        )
    return replace(real, job=replace(real.job, hosts=[node.host for node in nodes]), nodes=nodes)


def _copy(model, shape, rank, size, pid, inode, rng):
    threads = [replace(thread, tid=pid + at) for at, thread in enumerate(model.threads)]
    main = threads[0]
    main.cpu_ms += rng.randrange(20)
    if shape == "ring":
        send = replace(main.call.operations[0], peer=(rank + 1) % size)
        main.call = replace(main.call, operations=(send,))
    elif shape == "halo" and rank != 1:
        receives = (Operation("recv", peer, 1, None, 0) for peer in _nearer_to_bad_rank(rank, size))
        main.call = replace(main.call, operations=tuple(receives))
    files = [
        replace(file, target=re.sub(r"\d+", str(inode + file.fd), file.target))
        if file.kind in ("pipe", "socket")
        else file
        for file in model.files
    ]
    return replace(
        model, pid=pid, rank=rank, world_size=size, library_size=size, threads=threads, files=files
    )


def _sides(size):
    side = 1 << (size.bit_length() - 1) // 3
    return side, side, size // side // side


def _cell(rank, size):
    x, y, _ = _sides(size)
    return rank % x, rank // x % y, rank // x // y


def _neighbours(rank, size):
    sides, cell = _sides(size), _cell(rank, size)
    strides = (1, sides[0], sides[0] * sides[1])
    return [
        rank + ((cell[axis] + step) % sides[axis] - cell[axis]) * strides[axis]
        for axis in range(3)
        for step in (-1, 1)
    ]


def _nearer_to_bad_rank(rank, size):
    """In a periodic 3-D grid, the stall spreads outwards from rank 1, one step a time step."""
    sides, bad = _sides(size), _cell(1, size)

    def distance(other):
        apart = (abs(a - b) for a, b in zip(_cell(other, size), bad, strict=True))
        return sum(min(gap, side - gap) for gap, side in zip(apart, sides, strict=True))

    own = distance(rank)
    return [other for other in _neighbours(rank, size) if distance(other) < own]
