"""Telling the ranks under nested launchers, on simulated process trees."""

import pytest

from hangscope.model.capture import Library, Process, TorchState
from hangscope.model.roles import Claim, adopt_claims, assign_roles

TASK = {"SLURM_PROCID": "0", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1"}


def roles_of(*tree):
    """Each entry has a parent's pid, a command, an environment and the rank that torch tells."""
    processes, environments, claims = [], {}, {}
    for pid, (parent, command, environment, rank) in enumerate(tree, start=1):
        words = tuple(command.split())
        library = Library("PyTorch") if words[0] == "python" else None
        processes.append(Process(pid, parent, words[0], command=words, library=library))
        environments[pid] = environment
        if rank is not None:
            processes[-1].torch, claims[pid] = TorchState(rank, 2), Claim(rank, 2, "29500")
    assign_roles(processes, environments, lambda process: process.library is not None)
    adopt_claims(processes, claims)
    assert len({process.world for process in processes if process.role == "rank"}) == 1
    return [(process.role, process.rank) for process in processes]


@pytest.mark.parametrize("outer", [TASK, TASK | {"PMIX_RANK": "0"}])
@pytest.mark.parametrize(
    "launcher", ["python -u -m deepspeed.launcher.launch", "python /opt/bin/accelerate launch"]
)
def test_a_launcher_under_srun_needs_no_answer(outer, launcher):
    ranks = [(1, "python train.py", outer | {"RANK": r, "WORLD_SIZE": "2"}, None) for r in "01"]
    found = roles_of((0, launcher, outer, None), *ranks)
    assert found == [("launcher", None), ("rank", 0), ("rank", 1)]


@pytest.mark.parametrize("outer", [{}, TASK])
def test_spawned_ranks_and_a_forked_child(outer):
    tree = [(0, None), (1, 0), (1, 1), (3, 1)]
    found = roles_of(*((parent, "python train.py", outer, rank) for parent, rank in tree))
    assert found == [("launcher", None), ("rank", 0), ("rank", 1), ("child", 1)]


@pytest.mark.parametrize("outer", [{}, TASK])
def test_a_rank_that_starts_the_other(outer):
    found = roles_of((0, "python train.py", outer, 0), (1, "python train.py", outer, 1))
    assert found == [("rank", 0), ("rank", 1)]
