"""Telling ranks from the launchers, wrapper scripts and children that share their variables."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hangscope.model.capture import MAX_RANKS, JaxState, Process, TorchState

Environment = Mapping[str, str]

# The variable that holds the rank, and the one that holds the size. An inner launcher's come
# first, because ranks inherit the variables of the outer launcher that started its daemons.
RANK_VARIABLES = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PMI_ID": "PMI_SIZE",
    "PALS_RANKID": "PMI_SIZE",
    "FLUX_TASK_RANK": "FLUX_JOB_SIZE",
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",
    "RANK": "WORLD_SIZE",
    "SLURM_PROCID": "SLURM_STEP_NUM_TASKS",
}
LOCAL_SIZE_VARIABLES = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
)
WORLD_VARIABLES = ("I_MPI_HYDRA_UUID", "PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID")
LAUNCHERS = re.compile(
    r"mpirun(\..*|_rsh)?|mpiexec(\..*)?|orterun|orted|prterun|prted?|hydra_(pmi|bstrap)_.*"
    r"|mpispawn|srun|aprun|palsd|flux-shell|flux-broker.*|torchrun|pt_elastic|deepspeed|accelerate"
)
# What Python is told to run, as a script or with -m.
PYTHON_LAUNCHERS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|deepspeed(\.launcher\.(launch|runner))?"
    r"|accelerate(-launch|\.commands\.(launch|accelerate_cli))?"
)
WRAPPERS = re.compile(r"(ba|da|z|k|c|tc|fi)?sh|time|timeout|perf|strace|starter.*|unshare|bwrap")
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch, extern and interactive steps


class Claim(NamedTuple):
    """What a process's own torch.distributed or JAX says that it is."""

    rank: int
    world_size: int | None
    port: str
    runtime: str = "torch"


def is_launcher(name: str, command: Sequence[str]) -> bool:
    if LAUNCHERS.fullmatch(name):
        return True
    program = next((word for word in command[1:] if not word.startswith("-")), "")
    return "python" in name and bool(PYTHON_LAUNCHERS.fullmatch(os.path.basename(program)))


def slurm_step(environment: Environment) -> str | None:
    step = _number(environment.get("SLURM_STEP_ID"), FIRST_SPECIAL_STEP)
    return None if step is None else str(step)


def rank_variable(environment: Environment) -> str | None:
    if "TORCHELASTIC_RUN_ID" in environment and "RANK" in environment:
        return "RANK"
    for name in RANK_VARIABLES:
        if _number(environment.get(name), MAX_RANKS) is None:
            continue
        if name == "RANK" and "WORLD_SIZE" not in environment:
            continue
        if name != "SLURM_PROCID" or slurm_step(environment):
            return name
    return None


def assign_roles(
    processes: Sequence[Process],
    environments: Mapping[int, Environment],
    uses_mpi: Callable[[Process], bool],
) -> None:
    """Fill in role, rank, world and step. Parents must come before their children."""
    by_pid = {process.pid: process for process in processes}
    launcher_of: dict[int, Process] = {}
    tasks: dict[int, list[Process]] = defaultdict(list)
    task_of: dict[int, int] = {}
    for process in processes:
        environment, parent = environments[process.pid], by_pid.get(process.parent)
        process.step = slurm_step(environment)
        if parent and parent.role == "launcher":
            launcher_of[process.pid] = parent
        elif parent and parent.pid in launcher_of:
            launcher_of[process.pid] = launcher_of[parent.pid]
        if is_launcher(process.name, process.command):
            process.role = "launcher"
            # What started a launcher is no rank, whatever variables it has.
            for wrapper in tasks.pop(task_of.get(process.parent, -1), []):
                wrapper.rank = wrapper.world = wrapper.world_size = None
            continue
        launcher = launcher_of.get(process.pid)
        _claim_rank(process, environment, launcher, environments)
        if parent and parent.rank is not None and process.rank in (None, parent.rank):
            process.rank, process.world = parent.rank, parent.world
            process.world_size = parent.world_size
            task_of[process.pid] = task_of[parent.pid]
        if process.rank is not None:
            tasks[task_of.setdefault(process.pid, process.pid)].append(process)
    _choose_ranks(list(tasks.values()), by_pid, uses_mpi)


def adopt_claims(processes: Sequence[Process], claims: Mapping[int, Claim]) -> None:
    """Correct the roles that the environment gave. Parents must come before their children.

    A child of multiprocessing has no variable of its own, and may have those of an outer
    launcher."""
    by_pid = {process.pid: process for process in processes}
    adopted: dict[int, Process] = {}  # the nearest such rank, for it and its descendants
    for process in processes:
        claim, above = claims.get(process.pid), adopted.get(process.parent)
        parent = by_pid.get(process.parent)
        is_own_rank = _own_state(process) and process.role == "rank"
        if claim and _is_news(claim, process, parent):
            process.role, process.rank, process.world_size = "rank", claim.rank, claim.world_size
            process.world, process.local_size = f"{claim.runtime} {claim.port}", None
            adopted[process.pid] = process
        elif above and process.role != "launcher" and not is_own_rank:
            adopted[process.pid] = above
            process.role, process.rank, process.world = "child", above.rank, above.world
            process.world_size = above.world_size
    starters = set()
    for rank in adopted.values():
        ancestor = by_pid.get(rank.parent)
        while ancestor and ancestor.pid not in starters and ancestor.pid not in adopted:
            starters.add(ancestor.pid)
            ancestor = by_pid.get(ancestor.parent)
    for process in processes:
        is_beside = process.parent in starters and process.role == "child"
        if (process.pid in starters or is_beside) and not _own_state(process):
            is_parent = any(rank.parent == process.pid for rank in adopted.values())
            is_launching = process.role == "launcher" or (is_parent and not _is_wrapper(process))
            process.role = "launcher" if is_launching else "other"
            process.rank = process.world = process.world_size = process.local_size = None


def _own_state(process: Process) -> TorchState | JaxState | None:
    return process.torch or process.jax


def _is_news(claim: Claim, process: Process, parent: Process | None) -> bool:
    if parent and (inherited := _own_state(parent)) and inherited.rank == claim.rank:
        return False  # a forked child has a copy of its parent's groups
    if process.role != "rank":
        return True
    # Merely importing mpi4py makes a world of one, whose variables a child inherits.
    has_mpi = process.library is not None and process.library.vendor not in ("PyTorch", "JAX")
    is_in_mpi = has_mpi and (process.world_size or process.library_size or 1) > 1
    agrees = process.rank == claim.rank and process.world_size in (None, claim.world_size)
    return not (is_in_mpi or agrees)


def _claim_rank(
    process: Process,
    environment: Environment,
    launcher: Process | None,
    environments: Mapping[int, Environment],
) -> None:
    variable = rank_variable(environment)
    outer = environments[launcher.pid] if launcher else {}
    # An inner launcher that sets only RANK leaves the outer one's variables as they were.
    is_inherited = variable and outer.get(variable) == environment[variable]
    if is_inherited and environment.get("RANK") != outer.get("RANK"):
        variable = rank_variable(
            {n: v for n, v in environment.items() if n in ("RANK", "WORLD_SIZE")}
        )
    if not variable or (variable == "SLURM_PROCID" and launcher):
        return
    if launcher and process.name in ("ssh", "rsh"):
        return
    process.rank = _number(environment[variable], MAX_RANKS)
    process.world_size = _number(environment.get(RANK_VARIABLES[variable]), MAX_RANKS + 1)
    sizes = (_number(environment.get(name), MAX_RANKS) for name in LOCAL_SIZE_VARIABLES)
    process.local_size = next(filter(None, sizes), None)
    process.world = _world(variable, environment, launcher)
    process.is_spawned = "OMPI_PARENT_PORT" in environment or environment.get("PMI_SPAWNED") == "1"


def _world(variable: str, environment: Environment, launcher: Process | None) -> str:
    if variable == "RANK":
        return f"torch {environment.get('MASTER_PORT', '')}"
    command = " ".join(launcher.command) if launcher else ""
    if port := re.search(r"--control-port \S*:(\d+)", command):
        # A new MPICH's proxy also serves what its ranks spawn, which only its size tells apart.
        group = re.search(r"--pgid (\d+)", command)
        spawn = f" {group and group[1]} {environment.get('PMI_SIZE')}"
        return f"hydra {port[1]}{spawn if environment.get('PMI_SPAWNED') == '1' else ''}"
    for name in WORLD_VARIABLES:
        if name in environment:
            return environment[name]
    if slurm_step(environment):
        job = environment.get("SLURM_JOB_ID", "")
        return f"step {job}.{slurm_step(environment)}"
    return "world"


def _choose_ranks(
    tasks: list[list[Process]], by_pid: Mapping[int, Process], uses_mpi: Callable[[Process], bool]
) -> None:
    """Choose the one real rank in each family of processes that claim the same number."""
    chosen = []
    for family in tasks:
        parents = {process.parent for process in family}
        programs = [p for p in family if not (_is_wrapper(p) and p.pid in parents)]
        rank = next(filter(uses_mpi, family), programs[0])
        for process in family:
            process.role = "child"
        ancestor = by_pid.get(rank.parent)
        while ancestor and ancestor.role == "child" and ancestor.rank == rank.rank:
            ancestor.role = "wrapper"
            ancestor = by_pid.get(ancestor.parent)
        chosen.append(rank)
    # A child that outlived its parent forms a family of its own, but is no second rank.
    taken = {(rank.world, rank.rank) for rank in chosen if uses_mpi(rank)}
    for rank in chosen:
        if uses_mpi(rank) or (rank.world, rank.rank) not in taken:
            rank.role = "rank"


def _is_wrapper(process: Process) -> bool:
    return bool(WRAPPERS.fullmatch(os.path.basename(process.executable or process.name)))


def _number(text: str | None, limit: int) -> int | None:
    valid = text is not None and re.fullmatch(r"[0-9]{1,10}", text) and int(text) < limit
    return int(text) if text and valid else None
