"""The phases that programs are made of. Each is correct without a fault, and takes one of its own.

A phase gives its statements, and the answer: the signatures that describe the fault, and the
ranks that may be named beside the faulty one because no evidence could choose between them.
"""

from dataclasses import dataclass

from support.planted.statements import (
    LARGE,
    RANKS,
    Call,
    Complete,
    Counts,
    Data,
    If,
    RawC,
    Varying,
    variables_of,
)

ROOTED = ("Bcast", "Reduce", "Gather", "Scatter")
COLLECTIVES = (*ROOTED, "Barrier", "Allreduce", "Allgather", "Alltoall")
# A rank that leaves a collective out is next seen in a later one, or in MPI_Finalize.
SKIPPED = ("collective-skipped", "collective-mismatch")
SIGNATURES = {
    "tag": ("tag-mismatch",),
    "communicator": ("communicator-mismatch",),
    "destination": ("wrong-peer",),
    "source": ("wrong-peer",),
    "no send": ("message-never-sent",),
    "skip": SKIPPED,
    "other call": ("collective-mismatch",),
    "root": ("collective-mismatch",),
    "blocking form": ("collective-mismatch",),
    "count": ("count-mismatch",),
    "no start": ("request-not-started",),
    "receive first": ("recv-cycle",),
    "send first": ("send-cycle",),
    "order": ("collective-cycle",),
    "no unlock": ("rma-lock-held",),
    "post group": ("rma-epoch-mismatch",),
    "extra barrier": ("openmp-barrier",),
    "lock order": ("mutex-deadlock",),
}


@dataclass
class Phase:
    statements: list
    peers: tuple = ()  # that may share the blame
    also: tuple = ()  # signatures whose faults would leave the job in the very same state


def _slip(fault, kind, correct, wrong):
    """An expression that is `wrong` where the fault strikes."""
    return f"{correct} + bad * ({wrong} - {correct})" if fault == kind else correct


def _faulty_call(fault, kind, call):
    """A send or a receive, which may be on the wrong communicator or be left out."""
    if fault == "communicator":
        return If("bad == 1", [Call(call.name, call.arguments, "twin", call.request)], [call])
    return If("bad == 0", [call]) if fault == kind else call


def halo(rng, fault, culprit):
    count, tags = rng.choice((1, 40, LARGE)), rng.sample(range(1, 900), 2)
    tags = tags[:1] * 2 if rng.random() < 0.3 else tags
    in_receive = fault == "source" or (fault == "tag" and rng.random() < 0.5)
    receives, sends = (fault, None) if in_receive else (None, fault)
    first = (_slip(receives, "source", "left", "across"), _slip(receives, "tag", tags[0], 950))
    last = (_slip(sends, "destination", "right", "across"), _slip(sends, "tag", tags[0], 950))
    statements = [
        Call("Irecv", (Data(0, count), *first), request=0),
        Call("Irecv", (Data(1, count), "right", tags[1]), request=1),
        Call("Isend", (Data(2, count), "left", tags[1]), request=2),
        _faulty_call(fault, "no send", Call("Isend", (Data(3, count), *last), request=3)),
        Complete("Waitall", 4),
    ]
    peer = variables_of(culprit)["left" if in_receive else "right"]
    return Phase(statements, () if fault in ("source", "destination") else (peer,))


def pairs(rng, fault, culprit):
    """Each even rank sends to its partner, which answers."""
    count, tag = rng.choice((1, 40, LARGE)), rng.randrange(1, 900)
    name = "Ssend" if fault == "send first" else rng.choice(("Send", "Send", "Ssend"))
    envelope = _slip(fault, "destination", "partner", "across"), _slip(fault, "tag", tag, 950)
    send = _faulty_call(fault, "no send", Call(name, (Data(0, count), *envelope)))
    receive = Call("Recv", (Data(1, count), _slip(fault, "source", "partner", "across"), tag))
    order = If("rank < partner", [send, receive], [receive, send])
    if fault in ("receive first", "send first"):
        order = If(
            "bad == 1", [receive, send] if fault == "receive first" else [send, receive], [order]
        )
    phase = Phase([order], () if fault in ("source", "destination") else (culprit ^ 1,))
    if fault == "no send" and culprit % 2 == 0:
        phase.also = ("recv-cycle",)  # it receives first
    return phase


def master(rng, fault, culprit):
    """The other ranks send to one, which is never the faulty one."""
    leader, tag = (culprit + rng.randrange(1, RANKS)) % RANKS, rng.randrange(1, 900)
    count, workers = rng.choice((1, 40, LARGE)), [r for r in range(RANKS) if r != leader]
    stranger = next(rank for rank in workers if rank != culprit)
    envelope = _slip(fault, "destination", leader, stranger), _slip(fault, "tag", tag, 950)
    send = _faulty_call(fault, "no send", Call("Send", (Data(0, count), *envelope)))
    receives = [
        Call("Irecv", (Data(at, count), r, tag), request=at) for at, r in enumerate(workers)
    ]
    statement = If(f"rank == {leader}", [*receives, Complete("Waitall", 3)], [send])
    return Phase([statement], () if fault == "destination" else (leader,))


def between_groups(rng, fault, culprit):
    """Across an intercommunicator of the even and the odd ranks."""
    tag = rng.randrange(1, 900)
    exchange = [
        Call("Irecv", (Data(0, 1), "place", tag), "inter", 0),
        Call("Isend", (Data(1, 1), "place", _slip(fault, "tag", tag, 950)), "inter", 1),
        Complete("Waitall", 2),
    ]
    return Phase(exchange, (culprit ^ 1,))


def persistent(rng, fault, culprit):
    count, tag = rng.choice((1, LARGE)), rng.randrange(1, 900)
    statements = [
        Call("Recv_init", (Data(0, count), "left", tag), request=0),
        Call("Send_init", (Data(1, count), "right", tag), request=1),
        If(
            f"bad == {int(fault == 'no start')} * 2 - 1",
            [Complete("Start")],
            [Complete("Start", 2)],
        ),
        Complete("Waitall", 2),
    ]
    return Phase(statements)


def _collective(name, count, root, on="world", starts=False):
    send, receive = Data(0, count), Data(1, count)
    reduced = (Data(0, count, bare=True), receive, "sum")
    shapes = {"Barrier": (), "Bcast": (send,), "Reduce": reduced, "Allreduce": reduced}
    arguments = shapes.get(name, (send, receive)) + ((root,) if name in ROOTED else ())
    return Call(f"I{name.lower()}" if starts else name, arguments, on, 0 if starts else None)


def _instead(rng, fault, name, count, root, starts):
    """What the faulty rank calls in place of a collective."""
    if fault == "other call":
        name = rng.choice([other for other in COLLECTIVES if other != name])
    root = (root + 1) % RANKS if fault == "root" else root
    on = "twin" if fault == "communicator" else "world"
    return _collective(name, count, root, on, starts and fault != "blocking form")


def collective(rng, fault, culprit, starts=False):
    name = rng.choice(ROOTED if fault == "root" else COLLECTIVES)
    count, root = rng.choice((1, 40, LARGE)), rng.randrange(RANKS)
    ending = [Complete(rng.choice(("Wait", "Wait", "Test")))] if starts else []
    correct = [_collective(name, count, root, starts=starts), *ending]
    if not fault:
        return Phase(correct)
    wrong = [] if fault == "skip" else [_instead(rng, fault, name, count, root, starts), *ending]
    return Phase([If("bad == 1", wrong[:1] if fault == "blocking form" else wrong, correct)])


def nonblocking(rng, fault, culprit):
    return collective(rng, fault, culprit, starts=True)


def gatherv(rng, fault, culprit):
    count, root = rng.choice((4, LARGE)), (culprit + rng.randrange(1, RANKS)) % RANKS
    call = Call("Gatherv", (Data(0, _slip(fault, "count", count, 0)), Varying(1, "receives"), root))
    statement = If("bad == 0", [call]) if fault == "skip" else call
    return Phase([Counts([count] * RANKS, [count] * RANKS), statement])


def alltoallv(rng, fault, culprit):
    count, peer = rng.choice((4, LARGE)), (culprit + rng.randrange(1, RANKS)) % RANKS
    sends = [_slip(fault if rank == peer else None, "count", count, 0) for rank in range(RANKS)]
    call = Call("Alltoallv", (Varying(0, "sends"), Varying(1, "receives")))
    return Phase([Counts(sends, [count] * RANKS), call], (peer,))


def neighbours(rng, fault, culprit):
    name, count = rng.choice(("Neighbor_alltoall", "Neighbor_allgather")), rng.choice((1, LARGE))
    call = Call(name, (Data(0, count), Data(1, count)), "ring")
    return Phase([If("bad == 0", [call]) if fault else call])


def groups(rng, fault, culprit):
    """Ranks 0 to 2 meet in three pairs. Only rank 0 can close a cycle, so it is the faulty one."""
    pair0, pair1, pair2 = (_collective("Allreduce", 1, 0, f"pair{at}") for at in range(3))
    first = (
        If("bad == 1", [pair2, pair0], [pair0, pair2]) if fault else If("0 == 0", [pair0, pair2])
    )
    rest = [If("rank == 1", [pair0, pair1]), If("rank == 2", [pair1, pair2])]
    return Phase([If("rank == 0", [first]), *rest], (1, 2))


def locks(rng, fault, culprit):
    target, waiter = rng.randrange(RANKS), (culprit + rng.randrange(1, RANKS)) % RANKS
    lock = f"MPI_Win_lock(MPI_LOCK_EXCLUSIVE, {target}, 0, window);"
    lock += f"MPI_Put(buffer, 1, MPI_INT, {target}, 0, 1, MPI_INT, window);"
    lock += f"MPI_Win_flush({target}, window);"
    unlock = RawC(f"MPI_Win_unlock({target}, window);")
    held = [RawC(lock), If("bad == 0", [unlock]) if fault else unlock]
    barrier = Call("Barrier")
    return Phase(
        [
            If(f"rank == {culprit}", held),
            barrier,
            If(f"rank == {waiter}", [RawC(lock), unlock]),
            barrier,
        ]
    )


def epochs(rng, fault, culprit):
    code = f"""{{ MPI_Group from, to; int origin = {_slip(fault, "post group", "left", "across")};
        MPI_Group_incl(everyone, 1, &origin, &from); MPI_Group_incl(everyone, 1, &right, &to);
        MPI_Win_post(from, 0, window); MPI_Win_start(to, 0, window);
        MPI_Put(buffer, 1, MPI_INT, right, 0, 1, MPI_INT, window);
        MPI_Win_complete(window); MPI_Win_wait(window); }}"""
    return Phase([RawC(code), Call("Barrier")])


def team(rng, fault, culprit):
    odd_one = f"bad && omp_get_thread_num() == {rng.randrange(2)}"
    body = "buffer[omp_get_thread_num()]++;"
    if fault == "extra barrier":
        body += f'if ({odd_one}) {{ _Pragma("omp barrier") }}'
    if fault == "lock order":
        body += """int own = omp_get_thread_num(); if (bad) { omp_set_lock(&locks[own]);
            _Pragma("omp barrier") omp_set_lock(&locks[1 - own]); buffer[2]++; }"""
    return Phase([RawC(f'_Pragma("omp parallel num_threads(2)") {{ {body} buffer[3]++; }}')])


MESSAGE_FAULTS = ("tag", "communicator", "destination", "no send")
FAULTS = {
    halo: (*MESSAGE_FAULTS, "source"),
    pairs: (*MESSAGE_FAULTS, "source", "receive first", "send first"),
    master: MESSAGE_FAULTS,
    between_groups: ("tag",),
    persistent: ("no start",),
    collective: ("skip", "other call", "root", "communicator"),
    nonblocking: ("skip", "other call", "blocking form", "communicator"),
    gatherv: ("skip", "count"),
    alltoallv: ("count",),
    neighbours: ("skip",),
    groups: ("order",),
    locks: ("no unlock",),
    epochs: ("post group",),
    team: ("extra barrier", "lock order"),
}
ONLY_IN_C = (locks, epochs, team)
