"""Writes random training programs over tensor, pipeline, data and expert groups, with one fault.

The source does not show which rank is at fault: that is the program's argument.
"""

import random
from dataclasses import dataclass

# The sizes of the pipeline, data and tensor dimensions, by the number of ranks.
MESHES = {
    4: [(1, 2, 2), (2, 1, 2), (2, 2, 1)],
    6: [(1, 2, 3), (1, 3, 2), (3, 1, 2), (3, 2, 1), (2, 3, 1)],
    8: [(2, 2, 2), (1, 2, 4), (1, 4, 2), (4, 1, 2), (4, 2, 1)],
    16: [(2, 4, 2), (4, 2, 2), (2, 2, 4)],
}
FAULTS = ("skips", "adds", "changes", "resizes", "swaps", "sleeps", "has a stuck kernel")
COLLECTIVES = (
    "dist.all_reduce({x}, group={group}{more})",
    "dist.all_gather_into_tensor(times({x}, {group}), {x}, group={group}{more})",
    "dist.reduce_scatter_tensor({x}, times({x}, {group}), group={group}{more})",
    "dist.all_to_all_single(times({x}, {group}), times({x}, {group}), group={group}{more})",
    "dist.broadcast({x}, group_src=0, group={group}{more})",
)
HEAD = """\
import ctypes, itertools, os, pickle, signal, sys, threading, time
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

def dump_on_signal():
    signal.sigwait([signal.SIGUSR1])
    with open(f"part_{{rank}}", "wb") as file:
        file.write(torch._C._distributed_c10d._dump_nccl_trace())
    os.rename(f"part_{{rank}}", f"dumps/trace_{{rank}}")

def times(tensor, group):
    return torch.empty(len(tensor) * group.size(), device="cuda")

def faulty():
    return turns.pop() if step == {healthy_steps} and turns else False

def send(tensor, peer):
    {send}

def receive(tensor, peer):
    {receive}

rank = int(os.environ["RANK"])
turns = [True] + [False] * {passes} if sys.argv[1] == str(rank) else []
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=dump_on_signal, daemon=True).start()
torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=torch.device("cuda:0") if {eager} else None)
mesh = init_device_mesh("cuda", {mesh}, mesh_dim_names=("pp", "dp", "tp"))
pp, dp, tp = (mesh.get_group(name) for name in ("pp", "dp", "tp"))
ep, _ = dist.new_subgroups({experts}, group_desc="experts")
world, stage, stages = dist.group.WORLD, pp.rank(), pp.size()
x, wide = torch.ones(4, device="cuda"), torch.ones(6, device="cuda")
for group in (world, pp, dp, tp, ep):
    dist.barrier(group)
for step in itertools.count():
    if step == {healthy_steps}:
        os.write(1, b"ready\\n")
    if step == {healthy_steps} + 3 and sys.argv[1] != "nobody":
        break
"""
TAIL = """\
    x.sum().item()
dist.barrier()
os.write(1, b"done\\n")
"""
PLAIN = "dist.send(tensor, group=pp, group_dst=peer)", "dist.recv(tensor, group=pp, group_src=peer)"
BATCHED = tuple(
    f"dist.batch_isend_irecv([dist.P2POp(dist.{name}, tensor, None, pp, 0, peer)])[0].wait()"
    for name in ("isend", "irecv")
)


@dataclass
class Statement:
    template: str
    group: str = "pp"
    depth: int = 1
    stages: range | None = None  # that run it, if it is a message

    def text(self, x="x"):
        is_async = self.template.endswith(".wait()")
        return self.template.format(x=x, group=self.group, more=", async_op=True" * is_async)


@dataclass
class Program:
    source: str  # its argument is the faulty rank, or `nobody`
    ranks: int
    fault: str
    culprit: int
    lines: list[int]  # of the operations that the fault concerns
    healthy_steps: int


def random_program(seed, sizes=(4, 4, 6, 8)):
    """Return a program. Its fault does not always hang it, as when two like calls are swapped."""
    choice = random.Random(seed)
    ranks = choice.choice(sizes)
    mesh = choice.choice(MESHES[ranks])
    body = _body(choice, mesh)
    fault = choice.choice(FAULTS)
    places = [at for at, item in enumerate(body) if isinstance(item, Statement)]
    if fault == "swaps":
        places = [at for at in places if _are_neighbours(body[at], body[at + 1 : at + 2])]
    elif fault in ("adds", "changes"):
        places = [at for at in places if body[at].stages is None]
    at = choice.choice(places)
    stage = choice.choice(body[at].stages or range(mesh[0]))
    culprit = stage * mesh[1] * mesh[2] + choice.randrange(mesh[1] * mesh[2])
    send, receive = choice.choice((PLAIN, BATCHED))
    settings = {"mesh": mesh, "experts": mesh[1] * mesh[2], "send": send, "receive": receive}
    settings |= {"eager": choice.random() < 0.5, "healthy_steps": choice.choice((0, 1, 2, 5, 40))}
    head = HEAD.format(passes=choice.randrange(2) if body[at].depth > 1 else 0, **settings)
    lines, marked = head.splitlines(), []
    for place, item in enumerate(body):
        if isinstance(item, str):
            lines.append(item)
        elif not (fault == "swaps" and place == at + 1):
            texts = _faulty(choice, fault, body[at : at + 2]) if place == at else [item.text()]
            marked += range(len(lines) + 1, len(lines) + len(texts) + 1) if place == at else ()
            lines += ["    " * item.depth + text for text in texts]
    if body[at].stages:  # a message is issued inside a helper
        marked += [n for n, line in enumerate(lines, 1) if line.strip() in (send, receive)]
    source = "\n".join(lines) + "\n" + TAIL
    return Program(source, ranks, fault, culprit, marked, settings["healthy_steps"])


def _body(choice, mesh):
    """Return one step: statements, and the lines around them."""
    stages, replicas, shards = mesh
    in_layer = ["ep"] + ["tp"] * 2 * (shards > 1)
    in_update = ["world"] + ["dp"] * 2 * (replicas > 1)

    def collectives(groups, depth):
        return [
            Statement(
                choice.choice(COLLECTIVES) + ".wait()" * (choice.random() < 0.3), group, depth
            )
            for group in choice.choices(groups, k=choice.randint(2, 3))
        ]

    def message(function, offset):
        its_stages = range(max(0, -offset), stages - max(0, offset))
        template = f"if 0 <= stage + {offset} < stages: {function}({{x}}, stage + {offset})"
        return [Statement(template, stages=its_stages)] if stages > 1 else []

    body = []
    for direction in (1, -1):
        body += message("receive", -direction)
        body += [f"    for layer in range({choice.randint(2, 3)}):", *collectives(in_layer, 2)]
        body += message("send", direction)
        body += ["    x.sum().item()"] if choice.random() < 0.3 else []
    return body + collectives(in_update, 1)


def _are_neighbours(first, rest):
    return bool(rest) and isinstance(rest[0], Statement) and rest[0].depth == first.depth


def _faulty(choice, fault, statements):
    """Return the lines that take the place of the first statement, or of both in a swap."""
    first, usual = statements[0], statements[0].text()
    others = [template for template in COLLECTIVES if not first.template.startswith(template)]
    other = Statement(choice.choice(others), first.group).text()
    if fault == "resizes":
        return ["data = wide if faulty() else x", first.text("data")]
    if fault == "skips":
        return ["if not faulty():", f"    {usual}"]
    if fault == "changes":
        return ["if faulty():", f"    {other}", "else:", f"    {usual}"]
    if fault == "swaps":
        both = [f"    {usual}", f"    {statements[1].text()}"]
        return ["if faulty():", *reversed(both), "else:", *both]
    stuck_kernel = "ctypes.CDLL(None).pretend_stuck_kernel(None)"
    before = {"adds": other, "sleeps": "time.sleep(3600)"}.get(fault, stuck_kernel)
    return ["if faulty():", f"    {before}", usual]
