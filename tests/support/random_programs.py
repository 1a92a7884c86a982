"""Random MPI programs that hang, and the truth about each rank's call.

Every rank has a tag range of its own, so no message ever matches. Collectives each get a
communicator of their own, on which no other rank ever calls.
"""

import random
from dataclasses import dataclass, field

BLOCKING = ("Recv", "Recv", "Ssend", "Send", "Probe", "Sendrecv", "Sendrecv_replace")
COLLECTIVES = (
    "Barrier",
    "Bcast",
    "Gather",
    "Reduce",
    "Scatter",
    "Allreduce",
    "Allgather",
    "Alltoall",
)
WAITS = ("Wait", "Waitall", "Waitall", "Waitall", "Waitany", "Waitsome")
LARGE = 2_000_000  # integers, past every eager limit


@dataclass
class Message:
    kind: str
    communicator: int
    peer: int | str  # in the communicator
    tag: int | str
    count: int
    persistent: bool = False
    synchronous: bool = False

    @property
    def post(self):
        """The nonblocking call that makes it."""
        verb = "ssend" if self.kind == "send" and self.synchronous else self.kind
        return f"{verb.title()}_init" if self.persistent else f"I{verb}"


@dataclass
class Plan:
    """What one rank does. `indirect` passes its values through variables, not as constants."""

    call: str
    communicator: int
    indirect: bool
    messages: list[Message] = field(default_factory=list)
    root: int | None = None
    count: int = 0


@dataclass
class Program:
    ranks: int
    members: list[list[list[int]]]  # for each communicator, its groups' world ranks in order
    plans: list[Plan]

    def group(self, communicator, rank):
        return next(group for group in self.members[communicator] if rank in group)

    def split_arguments(self, communicator, rank):
        group = self.group(communicator, rank)
        return self.members[communicator].index(group), group.index(rank)


def random_program(seed, ranks=4, synchronous=False):
    """Communicator 0 is MPI_COMM_WORLD; the others are split from it. `synchronous` is for
    libraries that can complete a standard send of any size with no receive."""
    rng = random.Random(seed)
    members = [[list(range(ranks))]]
    for _ in range(ranks + 2):
        order = rng.sample(range(ranks), ranks) if rng.random() < 0.7 else list(range(ranks))
        members.append(
            [order[: ranks // 2], order[ranks // 2 :]]
            if ranks > 3 and rng.random() < 0.4
            else [order]
        )
    program = Program(ranks, members, [])
    world_is_free = True
    for rank in range(ranks):
        call = rng.choice(rng.choice((BLOCKING, COLLECTIVES, WAITS)))
        call = "Ssend" if synchronous and call == "Send" else call
        plan = Plan(call, rng.choice((0, 0, 1, 2)), rng.random() < 0.6)
        if call in COLLECTIVES:
            plan.communicator = 0 if world_is_free and rng.random() < 0.4 else 3 + rank
            world_is_free &= plan.communicator != 0
            _plan_collective(rng, plan, program.group(plan.communicator, rank), rank)
        else:
            _plan_messages(rng, program, plan, rank)
        for message in plan.messages:
            message.synchronous = synchronous
        program.plans.append(plan)
    return program


def _plan_collective(rng, plan, group, rank):
    own = group.index(rank)
    plan.count = 0 if plan.call == "Barrier" else rng.choice((1, 7, 500))
    if plan.call in ("Gather", "Reduce"):
        plan.root = own
    elif plan.call in ("Bcast", "Scatter"):
        plan.root = rng.choice([other for other in range(len(group)) if other != own])


def _plan_messages(rng, program, plan, rank):
    def message(kind, communicator):
        group = program.group(communicator, rank)
        peer = rng.choice([at for at, other in enumerate(group) if other != rank])
        tag = 4 * rng.choice((rng.randrange(8), rng.randrange(30_000))) + (kind == "send")
        if kind == "recv" and rng.random() < 0.2:
            peer = "any"
        # Sends stay off communicator 2, so only there can a receive take any tag.
        if kind == "recv" and communicator == 2 and rng.random() < 0.4:
            tag = "any"
        return Message(kind, communicator, peer, tag, rng.choice((1, 30, LARGE)))

    if plan.call in WAITS:
        for _ in range(1 if plan.call == "Wait" else rng.randrange(2, 6)):
            kind = rng.choice(("recv", "recv", "send"))
            plan.messages.append(message(kind, rng.choice((0, 0, 1, 2 if kind == "recv" else 1))))
            plan.messages[-1].persistent = rng.random() < 0.15
    else:
        sends = "end" in plan.call
        plan.communicator = min(plan.communicator, 1) if sends else plan.communicator
        kinds = ("send", "recv") if "Sendrecv" in plan.call else ("send",) if sends else ("recv",)
        plan.messages = [message(kind, plan.communicator) for kind in kinds]
    for found in plan.messages:
        if found.kind == "send" and plan.call != "Ssend":
            found.count = LARGE
    if plan.call == "Sendrecv_replace":
        plan.messages[1].count = LARGE


def truth(program, rank):
    """A rank's `call`, as the JSON should give it."""
    from hangscope.model.ranksets import fold

    def in_world(message):
        group = program.group(message.communicator, rank)
        peer = "any" if message.peer == "any" else group[message.peer]
        return {"kind": message.kind, "peer": peer, "tag": message.tag, "members": fold(group)}

    plan = program.plans[rank]
    expected = {"name": f"MPI_{plan.call}"}
    if plan.call in WAITS:
        return expected | {"requests": [in_world(message) for message in plan.messages]}
    group = program.group(plan.communicator, rank)
    expected["members"] = fold(group)
    expected["communicator"] = f"comm{plan.communicator}" if plan.communicator else "MPI_COMM_WORLD"
    if plan.messages:
        last = plan.messages[-1]
        expected |= {key: in_world(last)[key] for key in ("peer", "tag")}
        return expected | ({} if plan.call == "Probe" else {"size": 4 * last.count})
    if plan.root is not None:
        expected["root"] = group[plan.root]
    return expected | ({"size": 4 * plan.count} if plan.count else {})
