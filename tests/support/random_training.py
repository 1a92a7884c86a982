"""Random torch.distributed programs over several groups, each with at most one planted fault.

Run as a program, it reads a line `SEED faulty` or `SEED healthy` at a time, starts that job, and
prints its pid. So PyTorch is imported once for all of them.
"""

import os
import random
import signal
import sys
from dataclasses import dataclass
from itertools import count

OPERATIONS = ("all_reduce", "broadcast", "all_gather", "barrier")
FAULTS = ("skips", "adds", "changes", "swaps")
RANKS = 4


@dataclass(frozen=True)
class Step:
    group: int
    operation: str


@dataclass
class Program:
    groups: list[list[int]]
    steps: list[Step]  # of one round. A rank takes those of its own groups
    fault: str
    culprit: int
    culprits_steps: list[Step]

    def steps_of(self, rank):
        return [step for step in self.steps if rank in self.groups[step.group]]


def random_program(seed):
    """Its fault is sure to hang it."""
    choice = random.Random(seed)
    while True:
        subgroups = [sorted(choice.sample(range(RANKS), choice.randint(2, RANKS))) for _ in "abc"]
        groups = [list(range(RANKS)), *subgroups]
        steps = [Step(choice.randrange(len(groups)), choice.choice(OPERATIONS)) for _ in range(8)]
        program = Program(groups, steps, choice.choice(FAULTS), choice.randrange(RANKS), [])
        own = program.culprits_steps = program.steps_of(program.culprit)
        if len(own) < 2:
            continue
        at = choice.randrange(len(own) - 1)
        other = Step(own[at].group, choice.choice(OPERATIONS))
        own[at : at + 2] = {
            "skips": [own[at + 1]],
            "adds": [other, own[at], own[at + 1]],
            "changes": [other, own[at + 1]],
            "swaps": [own[at + 1], own[at]],
        }[program.fault]
        if _hangs(program):
            return program


def _hangs(program):
    """Whether the faulty round cannot finish, even if a broadcast's root need wait for nobody."""
    left = [program.steps_of(rank) for rank in range(RANKS)]
    left[program.culprit] = list(program.culprits_steps)
    left = [[step for step in steps if step.operation != "broadcast"] for steps in left]
    while True:
        heads = [steps[0] if steps else None for steps in left]
        met = (s for s in heads if s and all(heads[r] == s for r in program.groups[s.group]))
        if not (step := next(met, None)):
            return any(heads)
        for rank in program.groups[step.group]:
            left[rank].pop(0)


def run_rank(rank, program, is_faulty, store):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    handles = [dist.new_group(members) for members in program.groups]
    for round_number in count():
        if round_number == 1:
            os.write(1, b"ready\n")
        goes_wrong = is_faulty and round_number == 1 and rank == program.culprit
        for step in program.culprits_steps if goes_wrong else program.steps_of(rank):
            members, group, data = program.groups[step.group], handles[step.group], torch.ones(4)
            if step.operation == "all_reduce":
                dist.all_reduce(data, group=group)
            elif step.operation == "broadcast":
                dist.broadcast(data, members[0], group=group)
            elif step.operation == "all_gather":
                dist.all_gather([torch.ones(4) for _ in members], data, group=group)
            else:
                dist.barrier(group)
        dist.barrier()


def serve():
    import torch.multiprocessing

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        seed, kind = line.split()
        if pid := os.fork():
            print(f"started {pid}", flush=True)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        arguments = random_program(int(seed)), kind == "faulty", os.path.abspath(f"{seed}-{kind}")
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")
        os._exit(0)


if __name__ == "__main__":
    serve()
