"""Ranks that have left, and what is found in their place."""

import re
from dataclasses import replace

from hangscope.analysis.job.judging import NodeJudge
from hangscope.analysis.job.launch import Launch
from hangscope.analysis.job.sites import SiteReader
from hangscope.analysis.job.states import IN_CALL, ProcessState, Status
from hangscope.model.calls import FINALIZE
from hangscope.model.capture import Call, Frame, Node, Process, Thread

_DEATH = re.compile(r"srun: error|slurmstepd.*error|oom[-_]kill|Traceback \(most|Signal:")


def without_successors(launch: Launch) -> Launch:
    """When a rank dies, its wrapper script's next command inherits its number.

    Nobody leaves MPI_Init before every rank has entered it. So once others are past it, a process
    that has no MPI library cannot be a rank that is still to start one.
    """
    started = [
        alike[0]
        for alike in launch.classes
        if alike[0].status in IN_CALL and alike[0].lead.thread.call
        if alike[0].lead.meaning.kind != "startup"
    ]
    if not started:
        return launch
    programs = {s.process.executable for s in launch.ranks.values() if s.process.library}
    successors = [state for state in launch.ranks.values() if _lacks_mpi(state, programs)]
    if not successors:
        return launch
    reviewed = launch.with_ranks(set(launch.ranks.values()).difference(successors))
    reviewed.stated_size = launch.size
    reviewed.others += [replace(state, rank=None) for state in successors]
    return reviewed


def with_departed_ranks(launch: Launch) -> Launch:
    """Under `srun --mpi=pmix`, Open MPI's ranks can leave MPI_Finalize before others enter it.

    srun would have reported a rank that ended in any other way. To ranks that wait for them, they
    are as good as in MPI_Finalize still.
    """
    if not launch.name.startswith("slurm.pmix") or not launch.gone or not launch.capture.logs:
        return launch
    has_zombie = any(state.process.state == "Z" for state in launch.others)
    if has_zombie or any(_DEATH.search(line.text) for line in launch.lines):
        return launch
    stand_ins = []
    if all(state.status == Status.WAITING for state in launch.ranks.values()):
        node = Node("", launch.capture.window, stacks=[(Frame("(exited)", module="exited"),)])
        process = Process(0, role="rank", threads=[Thread(0, stack=0, call=Call(FINALIZE))])
        judge = NodeJudge(node, SiteReader(()))
        stand_ins = [judge.process(process, rank) for rank in launch.gone]
    reviewed = launch.with_ranks([*launch.ranks.values(), *stand_ins])
    reviewed.departed = launch.gone
    return reviewed


def _lacks_mpi(state: ProcessState, programs: set[str | None]) -> bool:
    process = state.process
    if process.library or process.library_size or state.lead.call or state.lead.site.in_library:
        return False
    was_read = process.executable is not None and state.lead.thread.stack is not None
    return was_read and bool(programs) and programs.isdisjoint((process.executable, None))
