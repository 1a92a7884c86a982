"""Random torch.distributed programs over several groups, each with at most one planted fault.

Run as a program, it reads a line `SEED faulty RANKS` or `SEED healthy RANKS` at a time, starts that
job, and prints its pid. So PyTorch is imported once for all of them.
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
SIGNATURES = (
    "collective-skipped",
    "collective-mismatch",
    "collective-cycle",
    "communicator-mismatch",
)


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

    @property
    def peers(self):
        """The other rank, where only two are in both of the calls that first differ."""
        pairs = zip([*self.culprits_steps, None], self.steps_of(self.culprit), strict=False)
        steps = next(pair for pair in pairs if pair[0] != pair[1])
        shared = set.intersection(*(set(self.groups[step.group]) for step in steps if step))
        return tuple(shared - {self.culprit}) if len(shared) == 2 else ()


def random_program(seed, size=RANKS):
    """Its fault is sure to hang it."""
    choice = random.Random(seed)
    while True:
        subgroups = [sorted(choice.sample(range(size), choice.randint(2, size))) for _ in "abc"]
        groups = [list(range(size)), *subgroups]
        steps = [Step(choice.randrange(len(groups)), choice.choice(OPERATIONS)) for _ in range(8)]
        program = Program(groups, steps, choice.choice(FAULTS), choice.randrange(size), [])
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
    left = [program.steps_of(rank) for rank in program.groups[0]]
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

    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=len(program.groups[0]))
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
        seed, kind, size = line.split()
        if pid := os.fork():
            print(f"started {pid}", flush=True)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        program = random_program(int(seed), int(size))
        arguments = program, kind == "faulty", os.path.abspath(f"{seed}-{kind}")
        torch.multiprocessing.start_processes(run_rank, arguments, int(size), start_method="fork")
        os._exit(0)


if __name__ == "__main__":
    serve()
