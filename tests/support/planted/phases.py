"""The phases that programs are made of. Each is correct without a fault, and takes one of its own.

A phase gives its statements, and the ranks that may be named beside the faulty ones because a
repair of theirs would be just as small.
"""

from dataclasses import dataclass

from support.planted.statements import (
    ANY,
    LARGE,
    Call,
    Complete,
    Compute,
    Counts,
    Data,
    If,
    RawC,
    Repeat,
    Varying,
    variables_of,
)

ROOTED = ("Bcast", "Reduce", "Gather", "Scatter")
UNROOTED = ("Barrier", "Allreduce", "Allgather", "Alltoall")
COLLECTIVES = (*ROOTED, *UNROOTED)
# A rank that leaves a collective out is next seen in a later one, or in MPI_Finalize.
SKIPPED = ("collective-skipped", "collective-mismatch")
SIGNATURES = {
    "tag": ("tag-mismatch",),
    "collector's tag": ("tag-mismatch",),
    "communicator": ("communicator-mismatch",),
    "destination": ("wrong-peer",),
    "source": ("wrong-peer",),
    "no send": ("message-never-sent",),
    "no receive": ("message-never-sent",),
    "lost result": ("result-never-sent",),
    "skip": SKIPPED,
    "extra": (*SKIPPED, "root-stuck-in-gather"),
    "extra round": (*SKIPPED, "root-stuck-in-gather"),
    "no fence": SKIPPED,
    "other call": ("collective-mismatch",),
    "swap": ("collective-mismatch",),
    "root": ("collective-mismatch",),
    "blocking form": ("collective-mismatch",),
    "count": ("count-mismatch",),
    "no start": ("request-not-started",),
    "receive first": ("recv-cycle",),
    "send first": ("send-cycle",),
    "all receive first": ("recv-cycle",),
    "all send first": ("send-cycle",),
    "crossed": ("crossed-order",),
    "order": ("collective-cycle",),
    "no unlock": ("rma-lock-held",),
    "post group": ("rma-epoch-mismatch",),
    "extra barrier": ("openmp-barrier",),
    "lock order": ("mutex-deadlock",),
    "slow": ("straggler",),
}


@dataclass
class Plan:
    """What a phase is told of the job. Each of the culprits makes the same mistake."""

    size: int
    culprits: tuple
    fault: str | None = None

    @property
    def culprit(self):
        return self.culprits[0]

    @property
    def innocent(self):
        return [rank for rank in range(self.size) if rank not in self.culprits]

    def neighbours(self, name):
        return tuple(variables_of(rank, self.size)[name] for rank in self.culprits)

    def tied(self, members=None):
        """Return the other members of a group, if they are no more than its culprits."""
        members = range(self.size) if members is None else members
        others = tuple(rank for rank in members if rank not in self.culprits)
        return others if 2 * len(others) <= len(members) else ()


@dataclass
class Phase:
    statements: list
    peers: tuple = ()  # that may share the blame
    also: tuple = ()  # signatures whose faults would leave the job in the very same state


def _slip(fault, kind, correct, wrong):
    """Return an expression that is `wrong` where the fault strikes."""
    return f"{correct} + bad * ({wrong} - {correct})" if fault == kind else correct


def _faulty_call(fault, kind, call):
    """Return a send or a receive, which may be on the wrong communicator or be left out."""
    if fault == "communicator":
        return If("bad == 1", [Call(call.name, call.arguments, "twin", call.request)], [call])
    return If("bad == 0", [call]) if fault == kind else call


def halo(rng, plan):
    fault = plan.fault
    count, tags = rng.choice((1, 40, LARGE)), rng.sample(range(1, 900), 2)
    tags = tags[:1] * 2 if rng.random() < 0.3 and plan.size > 2 else tags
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
    peers = plan.neighbours("left" if in_receive else "right")
    return Phase(statements, () if fault in ("source", "destination") else peers)


def pairs(rng, plan):
    """Each even rank sends to its partner, which answers."""
    fault, count, tag = plan.fault, rng.choice((1, 40, LARGE)), rng.randrange(1, 900)
    name = "Ssend" if fault in ("send first", "no receive") else rng.choice(("Send", "Ssend"))
    envelope = _slip(fault, "destination", "partner", "across"), _slip(fault, "tag", tag, 950)
    send = _faulty_call(fault, "no send", Call(name, (Data(0, count), *envelope)))
    receive = Call("Recv", (Data(1, count), _slip(fault, "source", "partner", "across"), tag))
    if fault == "no receive":
        receive = If("bad == 0", [receive])
    order = If("rank < partner", [send, receive], [receive, send])
    if fault in ("receive first", "send first"):
        wrong = [receive, send] if fault == "receive first" else [send, receive]
        order = If("bad == 1", wrong, [order])
    if plan.size % 2:
        order = If(f"rank < {plan.size - 1}", [order])
    phase = Phase([order], () if fault in ("source", "destination") else plan.neighbours("partner"))
    if fault == "no send" and plan.culprit % 2 == 0:
        phase.also = ("recv-cycle",)  # it receives first
    if fault == "no receive" and plan.culprit % 2:
        phase.also = ("send-cycle",)
    return phase


def shift(rng, plan):
    """Each rank passes something to its right, and rank 0 begins."""
    count, tag = rng.choice((1, LARGE)), rng.randrange(1, 900)
    name = "Ssend" if count == 1 else "Send"
    send, receive = (
        Call(name, (Data(0, count), "right", tag)),
        Call("Recv", (Data(1, count), "left", tag)),
    )
    if plan.fault:
        return Phase([receive, send] if plan.fault == "all receive first" else [send, receive])
    return Phase([If("rank == 0", [send, receive], [receive, send])])


def master(rng, plan):
    """The other ranks send to one, which is never a faulty one."""
    fault, leader, tag = plan.fault, rng.choice(plan.innocent), rng.randrange(1, 900)
    count, workers = rng.choice((1, 40, LARGE)), [r for r in range(plan.size) if r != leader]
    stranger = next((rank for rank in plan.innocent if rank != leader), leader)
    envelope = _slip(fault, "destination", leader, stranger), _slip(fault, "tag", tag, 950)
    send = _faulty_call(fault, "no send", Call("Send", (Data(0, count), *envelope)))
    receives = [
        Call("Irecv", (Data(at, count), r, tag), request=at) for at, r in enumerate(workers)
    ]
    statement = If(f"rank == {leader}", [*receives, Complete("Waitall", len(workers))], [send])
    return Phase([statement], () if fault == "destination" else (leader,))


def collector(rng, plan):
    """Rank 0 takes a report from each other rank, in any order, and then answers them all."""
    fault, (tag, answer) = plan.fault, rng.sample(range(1, 900), 2)
    count, others = rng.choice((1, 40, LARGE)), plan.size - 1
    report = Call("Send", (Data(0, count), 0, _slip(fault, "tag", tag, 950)))
    take = Call("Recv", (Data(0, count), ANY, 950 if fault == "collector's tag" else tag))
    leader = [
        Repeat(others, [take]),
        Repeat(others, [Call("Send", (Data(1, 1), "turn + 1", answer))]),
    ]
    worker = [_faulty_call(fault, "no send", report), Call("Recv", (Data(1, 1), 0, answer))]
    phase = Phase([If("rank == 0", leader, worker)], plan.tied() if plan.culprit == 0 else (0,))
    phase.also = ("recv-cycle",) if fault == "no send" and plan.size == 2 else ()
    return phase


def farm(rng, plan):
    """Rank 0 hands out tasks, and counts their results."""
    tasks, complaint = plan.size + rng.randrange(6), ""
    says_so = rng.random() < 0.5
    if says_so:
        complaint = 'fprintf(stderr, "rank %d: cannot open input, skipping\\n", rank);'
    lose = f"if (bad && task < {plan.size - 1}) {{\n{complaint}\ncontinue;\n}}" * bool(plan.fault)
    code = f"""{{
        int task, next = 0; MPI_Status status;
        if (rank == 0) {{
        for (int worker = 1; worker < {plan.size}; worker++, next++)
        MPI_Send(&next, 1, MPI_INT, worker, 901, world);
        for (int results = 0; results < {tasks}; results++) {{
        MPI_Recv(&task, 1, MPI_INT, MPI_ANY_SOURCE, 902, world, &status);
        if (next < {tasks}) {{
        MPI_Send(&next, 1, MPI_INT, status.MPI_SOURCE, 901, world);
        next++;
        }}
        }}
        for (int worker = 1; worker < {plan.size}; worker++)
        MPI_Send(&next, 1, MPI_INT, worker, 903, world);
        }} else {{
        while (1) {{
        MPI_Recv(&task, 1, MPI_INT, 0, MPI_ANY_TAG, world, &status);
        if (status.MPI_TAG == 903) break;
        {lose}
        MPI_Send(&task, 1, MPI_INT, 0, 902, world);
        }}
        }}
        }}"""
    return Phase([RawC(code)], (0,))


def crossing(rng, plan):
    """One rank sends to one or to all of the others, and then all make a collective call."""
    tag, meeting = rng.randrange(1, 900), _collective(rng.choice(UNROOTED), 1, 0)
    sender_is_faulty = rng.random() < 0.5
    sender = plan.culprit if sender_is_faulty else rng.choice(plan.innocent)
    receivers = [rank for rank in range(plan.size) if rank != sender]
    if rng.random() < 0.5 or plan.size > 6:
        receivers = [rng.choice(receivers) if sender_is_faulty else plan.culprit]
    sends = [Call("Ssend", (Data(0, 1), rank, tag)) for rank in receivers]
    receive = Call("Recv", (Data(1, 1), sender, tag))
    wanted = f"rank == {receivers[0]}" if len(receivers) == 1 else f"rank != {sender}"
    messages = [If(f"rank == {sender}", sends), If(wanted, [receive])]
    if not plan.fault:
        return Phase([*messages, meeting])
    late = sends if sender_is_faulty else [receive]
    statements = [If("bad == 0", messages), meeting, If("bad == 1", late)]
    if not sender_is_faulty:
        return Phase(statements, (sender,))
    return Phase(statements, tuple(receivers) if len(receivers) == 1 else ())


def between_groups(rng, plan):
    """Across an intercommunicator of the even and the odd ranks."""
    tag = rng.randrange(1, 900)
    exchange = [
        Call("Irecv", (Data(0, 1), "place", tag), "inter", 0),
        Call("Isend", (Data(1, 1), "place", _slip(plan.fault, "tag", tag, 950)), "inter", 1),
        Complete("Waitall", 2),
    ]
    return Phase(exchange, plan.neighbours("partner"))


def persistent(rng, plan):
    count, tag = rng.choice((1, LARGE)), rng.randrange(1, 900)
    both = Complete("Start", 2)
    statements = [
        Call("Recv_init", (Data(0, count), "left", tag), request=0),
        Call("Send_init", (Data(1, count), "right", tag), request=1),
        If("bad == 1", [Complete("Start")], [both]) if plan.fault else both,
        Complete("Waitall", 2),
    ]
    return Phase(statements)


def _collective(name, count, root, on="world", starts=False):
    send, receive = Data(0, count), Data(1, count)
    reduced = (Data(0, count, bare=True), receive, "sum")
    shapes = {"Barrier": (), "Bcast": (send,), "Reduce": reduced, "Allreduce": reduced}
    arguments = shapes.get(name, (send, receive)) + ((root,) if name in ROOTED else ())
    return Call(f"I{name.lower()}" if starts else name, arguments, on, 0 if starts else None)


def _faulty_collective(rng, fault, size, on, starts):
    """Return the statements of one collective on a communicator of `size` ranks."""
    name = rng.choice(ROOTED if fault == "root" else COLLECTIVES)
    count, root = rng.choice((1, 40, LARGE if size < 8 else 1)), rng.randrange(size)
    ending = [Complete(rng.choice(("Wait", "Wait", "Test")))] if starts else []
    correct = [_collective(name, count, root, on, starts), *ending]
    another = _collective(
        rng.choice([c for c in COLLECTIVES if c != name]), count, root, on, starts
    )
    wrong = {
        "other call": [another, *ending],
        "swap": [another, *ending, *correct],
        "root": [_collective(name, count, (root + 1) % size, on, starts), *ending],
        "communicator": [_collective(name, count, root, "twin", starts), *ending],
        "blocking form": [_collective(name, count, root, on)],
    }
    if fault == "skip":
        return [If("bad == 0", correct)]
    if fault == "extra":
        return [If("bad == 1", correct)]
    if fault == "extra round":
        return [Repeat("2 + bad", correct)]
    if fault == "swap":
        return [If("bad == 1", wrong[fault], [*correct, another, *ending])]
    return [If("bad == 1", wrong[fault], correct)] if fault else correct


def collective(rng, plan, starts=False):
    return Phase(_faulty_collective(rng, plan.fault, plan.size, "world", starts), plan.tied())


def nonblocking(rng, plan):
    return collective(rng, plan, starts=True)


def rows(rng, plan):
    """The even and the odd ranks each have a collective of their own."""
    statements = _faulty_collective(rng, plan.fault, plan.size // 2, "row", False)
    halves = (range(first, plan.size, 2) for first in (0, 1))
    return Phase(statements, tuple(rank for half in halves for rank in plan.tied(half)))


def gatherv(rng, plan):
    count, root = rng.choice((4, LARGE)), rng.choice(plan.innocent)
    own = Data(0, _slip(plan.fault, "count", count, 0))
    call = Call("Gatherv", (own, Varying(1, "receives"), root))
    statement = If("bad == 0", [call]) if plan.fault == "skip" else call
    return Phase([Counts([count] * plan.size, [count] * plan.size), statement], plan.tied())


def alltoallv(rng, plan):
    count, peer = rng.choice((4, LARGE if plan.size < 8 else 4)), rng.choice(plan.innocent)
    faults = [plan.fault if rank == peer else None for rank in range(plan.size)]
    counts = Counts([_slip(fault, "count", count, 0) for fault in faults], [count] * plan.size)
    call = Call("Alltoallv", (Varying(0, "sends"), Varying(1, "receives")))
    return Phase([counts, call], (peer,))


def neighbours(rng, plan):
    name, count = rng.choice(("Neighbor_alltoall", "Neighbor_allgather")), rng.choice((1, LARGE))
    call = Call(name, (Data(0, count), Data(1, count)), "ring")
    return Phase([If("bad == 0", [call]) if plan.fault else call])


def groups(rng, plan):
    """Ranks 0 to 2 meet in three pairs. Only rank 0 can close a cycle, so it is the faulty one."""
    pair0, pair1, pair2 = (_collective("Allreduce", 1, 0, f"pair{at}") for at in range(3))
    first = [If("bad == 1", [pair2, pair0], [pair0, pair2])] if plan.fault else [pair0, pair2]
    rest = [If("rank == 1", [pair0, pair1]), If("rank == 2", [pair1, pair2])]
    return Phase([If("rank == 0", first), *rest], (1, 2))


def locks(rng, plan):
    target, waiter = rng.randrange(plan.size), rng.choice(plan.innocent)
    lock = f"""MPI_Win_lock(MPI_LOCK_EXCLUSIVE, {target}, 0, window);
        MPI_Put(buffer, 1, MPI_INT, {target}, 0, 1, MPI_INT, window);
        MPI_Win_flush({target}, window);"""
    unlock = RawC(f"MPI_Win_unlock({target}, window);")
    held = [RawC(lock), If("bad == 0", [unlock]) if plan.fault else unlock]
    barrier, second = Call("Barrier"), If(f"rank == {waiter}", [RawC(lock), unlock])
    return Phase([If(f"rank == {plan.culprit}", held), barrier, second, barrier])


def epochs(rng, plan):
    origin = _slip(plan.fault, "post group", "left", "across")
    code = f"""{{ MPI_Group from, to; int origin = {origin};
        MPI_Group_incl(everyone, 1, &origin, &from); MPI_Group_incl(everyone, 1, &right, &to);
        MPI_Win_post(from, 0, window);
        MPI_Win_start(to, 0, window);
        MPI_Put(buffer, 1, MPI_INT, right, 0, 1, MPI_INT, window);
        MPI_Win_complete(window);
        MPI_Win_wait(window); }}"""
    return Phase([RawC(code), Call("Barrier")])


def fences(rng, plan):
    fence = RawC("MPI_Win_fence(0, window);")
    rest = [RawC("MPI_Put(buffer, 1, MPI_INT, right, 0, 1, MPI_INT, window);"), fence]
    return Phase([fence, *([If("bad == 0", rest)] if plan.fault else rest)], plan.tied())


def team(rng, plan):
    odd_one = f"bad && omp_get_thread_num() == {rng.randrange(2)}"
    body = "buffer[omp_get_thread_num()]++;"
    if plan.fault == "extra barrier":
        body += f'if ({odd_one}) {{ _Pragma("omp barrier") }}'
    if plan.fault == "lock order":
        body += """int own = omp_get_thread_num(); if (bad) { omp_set_lock(&locks[own]);
            _Pragma("omp barrier") omp_set_lock(&locks[1 - own]); buffer[2]++; }"""
    return Phase([RawC(f'_Pragma("omp parallel num_threads(2)") {{ {body} buffer[3]++; }}')])


def work(rng, plan):
    """One rank is slow, so the job is healthy whatever its other ranks wait in."""
    return Phase([If("bad == 1", [Compute()])] * bool(plan.fault))


MESSAGE_FAULTS = ("tag", "communicator", "destination", "no send")
COLLECTIVE_FAULTS = ("skip", "extra", "extra round", "other call", "swap", "root")
FAULTS = {
    halo: (*MESSAGE_FAULTS, "source"),
    pairs: (*MESSAGE_FAULTS, "source", "receive first", "send first", "no receive"),
    shift: ("all receive first", "all send first"),
    master: MESSAGE_FAULTS,
    collector: ("tag", "collector's tag", "no send"),
    farm: ("lost result",) * 2,
    crossing: ("crossed",) * 3,
    between_groups: ("tag",),
    persistent: ("no start",),
    collective: (*COLLECTIVE_FAULTS, "skip", "communicator"),
    nonblocking: ("skip", "other call", "blocking form", "communicator"),
    rows: ("skip", "skip", "other call", "root"),
    gatherv: ("skip", "count"),
    alltoallv: ("count",),
    neighbours: ("skip",),
    groups: ("order",),
    locks: ("no unlock",),
    epochs: ("post group",),
    fences: ("no fence",),
    team: ("extra barrier", "lock order"),
    work: ("slow",) * 4,
}
ONLY_IN_C = (farm, locks, epochs, fences, team)
ON_SEVERAL_RANKS = (collective, nonblocking, rows, gatherv, master, collector, fences)


def fits(phase, fault, size):
    """Say whether a job of this size can have this phase, with this fault or with none."""
    if fault in ("destination", "source", "post group") or phase in (rows, between_groups):
        return size >= 4 and (size % 2 == 0 or phase is not between_groups)
    return size >= 3 or phase not in (groups, neighbours)
